// The CPU's version of tensorpipe_like/cuda/kernel_intrinsics.h.
#ifndef TESTS_CUDA_SIM_KERNEL_INTRINSICS_H_
#define TESTS_CUDA_SIM_KERNEL_INTRINSICS_H_

#include <cstdint>
#include <cstring>

#include "tests/cuda/sim/grid.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TPL_KERNEL(name, threads, Parameter, parameter)            \
  ThreadEnd name##_body(const Parameter& parameter);               \
  const sim::KernelProgram name = {                                \
      #name, threads, sizeof(Parameter), [](const void* bytes) {   \
        return name##_body(*static_cast<const Parameter*>(bytes)); \
      }};                                                          \
  ThreadEnd name##_body(const Parameter& parameter)
// NOLINTEND(bugprone-macro-parentheses)
#define TPL_DEVICE inline
#define TPL_UNROLL
#define TPL_NO_UNROLL
#define TPL_BARRIER() co_await sim::Grid::Running().Barrier(__LINE__)

namespace tensorpipe_like::cuda {

using ThreadEnd = sim::GpuThread;

inline uint32_t ThreadIndex() { return sim::Grid::Running().thread(); }
inline uint32_t BlockIndex() { return sim::Grid::Running().block(); }

template <typename T>
T Load(uint64_t address) {
  return sim::Grid::Running().Load<T>(address);
}

template <typename T>
void Store(uint64_t address, T value) {
  sim::Grid::Running().Store(address, value);
}

template <typename T>
T LoadShared(uint32_t offset) {
  T value;
  std::memcpy(&value,
              sim::Grid::Running().Shared(offset, sizeof(T), /*writes=*/false),
              sizeof(T));
  return value;
}

template <typename T>
void StoreShared(uint32_t offset, T value) {
  std::memcpy(sim::Grid::Running().Shared(offset, sizeof(T), /*writes=*/true),
              &value, sizeof(T));
}

}  // namespace tensorpipe_like::cuda

#endif  // TESTS_CUDA_SIM_KERNEL_INTRINSICS_H_
