// All that the kernels use of the GPU. The simulated driver has its own version
// of this file, and compiles the same kernels against that.
#ifndef TENSORPIPE_LIKE_CUDA_KERNEL_INTRINSICS_H_
#define TENSORPIPE_LIKE_CUDA_KERNEL_INTRINSICS_H_

#include <cstdint>

#define TPL_KERNEL(name, threads, Parameter, parameter) \
  extern "C" __global__ void __launch_bounds__(threads) \
      name(const __grid_constant__ Parameter parameter)
#define TPL_DEVICE __device__ __forceinline__
#define TPL_UNROLL _Pragma("unroll")
#define TPL_NO_UNROLL _Pragma("unroll 1")
#define TPL_BARRIER() __syncthreads()

namespace tensorpipe_like::cuda {

// The result of a kernel, and of a function that has a barrier. Callers return
// it at once.
using ThreadEnd = void;

TPL_DEVICE uint32_t ThreadIndex() { return threadIdx.x; }
TPL_DEVICE uint32_t BlockIndex() { return blockIdx.x; }

template <typename T>
TPL_DEVICE T* InShared(uint32_t offset) {
  extern __shared__ __align__(16) char shared[];
  return reinterpret_cast<T*>(shared + offset);
}

// With __cvta_global_to_generic() in these, nvcc 13.0 does not finish.
template <typename T>
TPL_DEVICE T Load(uint64_t address) {
  return *reinterpret_cast<T*>(address);
}
template <typename T>
TPL_DEVICE void Store(uint64_t address, T value) {
  *reinterpret_cast<T*>(address) = value;
}

template <typename T>
TPL_DEVICE T LoadShared(uint32_t offset) {
  return *InShared<T>(offset);
}
template <typename T>
TPL_DEVICE void StoreShared(uint32_t offset, T value) {
  *InShared<T>(offset) = value;
}

}  // namespace tensorpipe_like::cuda

#endif  // TENSORPIPE_LIKE_CUDA_KERNEL_INTRINSICS_H_
