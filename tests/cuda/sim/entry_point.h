// Turns functions on a Driver into entry points with the signatures of cuda.h.
#ifndef TESTS_CUDA_SIM_ENTRY_POINT_H_
#define TESTS_CUDA_SIM_ENTRY_POINT_H_

#include <cuda.h>

#include <mutex>
#include <string_view>
#include <vector>

#include "tests/cuda/sim/driver.h"

namespace tensorpipe_like::sim {

struct EntryPoint {
  std::string_view name;
  void* address = nullptr;
};

template <auto Function, bool NeedsInit, typename Signature>
class Trampoline;

template <auto Function, bool NeedsInit, typename... Arguments>
class Trampoline<Function, NeedsInit, CUresult(Arguments...)> {
 public:
  static EntryPoint Named(std::string_view name) {
    name_ = name;
    return {name, reinterpret_cast<void*>(&Call)};
  }

 private:
  static CUresult Call(Arguments... arguments) {
    Driver& driver = Driver::Instance();
    // Before the lock, which a thread of the parent may have held.
    if (driver.forked) return CUDA_ERROR_NOT_INITIALIZED;
    const std::lock_guard lock(driver.mutex);
    SIM_RETURN_IF_ERROR(driver.Admit(name_, NeedsInit));
    return Function(driver, arguments...);
  }

  static inline std::string_view
      name_;  // NOLINT(readability-identifier-naming)
};

// The entry point cuNAME, which the function NAME implements.
#define SIM_ENTRY_POINT(name) \
  Trampoline<name, true, decltype(cu##name)>::Named("cu" #name)
#define SIM_ENTRY_POINT_BEFORE_INIT(name) \
  Trampoline<name, false, decltype(cu##name)>::Named("cu" #name)

// Each is called once.
std::vector<EntryPoint> DeviceEntryPoints();
std::vector<EntryPoint> MemoryEntryPoints();
std::vector<EntryPoint> VmmEntryPoints();
std::vector<EntryPoint> StreamEntryPoints();
std::vector<EntryPoint> CopyEntryPoints();
std::vector<EntryPoint> KernelEntryPoints();

}  // namespace tensorpipe_like::sim

#endif  // TESTS_CUDA_SIM_ENTRY_POINT_H_
