#ifndef TENSORPIPE_COMMON_CUDA_BUFFER_H_
#define TENSORPIPE_COMMON_CUDA_BUFFER_H_

#include "tensorpipe/common/device.h"
#include "tensorpipe/common/export.h"

// What a cudaStream_t points to, so that CUDA's headers are not needed.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace tensorpipe {

// Points at GPU memory that somebody else owns. A transfer starts after the
// work that `stream` holds, and is complete on the device when its callback
// runs.
struct CudaBuffer {
  void* ptr = nullptr;
  CUstream_st* stream = nullptr;

  // Asks the driver, and throws std::runtime_error if that does not know the
  // memory. A null pointer counts as on GPU 0.
  TENSORPIPE_EXPORT Device getDevice() const;
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_COMMON_CUDA_BUFFER_H_
