#ifndef TENSORPIPE_COMMON_CUDA_BUFFER_H_
#define TENSORPIPE_COMMON_CUDA_BUFFER_H_

#include "tensorpipe/common/device.h"
#include "tensorpipe/common/export.h"

// As the CUDA runtime declares it, so that its header is not needed.
using cudaStream_t = struct CUstream_st*;

namespace tensorpipe {

// Points at GPU memory that somebody else owns. A transfer starts after the
// work that `stream` holds, and is complete on the device when its callback
// runs.
struct CudaBuffer {
  void* ptr = nullptr;
  cudaStream_t stream = nullptr;

  // Asks the driver, and throws std::runtime_error if that does not know the
  // memory. A null pointer counts as on GPU 0.
  TENSORPIPE_EXPORT Device getDevice() const;
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_COMMON_CUDA_BUFFER_H_
