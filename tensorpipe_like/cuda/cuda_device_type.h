#ifndef TENSORPIPE_LIKE_CUDA_CUDA_DEVICE_TYPE_H_
#define TENSORPIPE_LIKE_CUDA_CUDA_DEVICE_TYPE_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/unique_fd.h"

namespace tensorpipe_like::cuda {

// GPU memory that lives until every process has let go of it.
struct SharedMemory {
  std::shared_ptr<void> memory;
  size_t bytes = 0;  // What was asked for, rounded up.
  UniqueFd fd;
};

// All that the rest of the library knows of CUDA, so that it needs no CUDA
// header.
class CudaDeviceType : public DeviceType {
 public:
  virtual absl::StatusOr<SharedMemory> Export(Device device, size_t bytes) = 0;

  // Maps another process's memory for `device` to read.
  virtual absl::StatusOr<std::shared_ptr<void>> Import(Device device,
                                                       const UniqueFd& fd,
                                                       size_t bytes) = 0;
};

// Loads the driver, but does not initialise it. Where there is none, or the
// build leaves CUDA out, every method of the result says so.
std::shared_ptr<CudaDeviceType> NewCudaDeviceType();

}  // namespace tensorpipe_like::cuda

#endif  // TENSORPIPE_LIKE_CUDA_CUDA_DEVICE_TYPE_H_
