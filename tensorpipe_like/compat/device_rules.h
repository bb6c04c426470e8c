#ifndef TENSORPIPE_LIKE_COMPAT_DEVICE_RULES_H_
#define TENSORPIPE_LIKE_COMPAT_DEVICE_RULES_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorpipe/common/buffer.h"
#include "tensorpipe/common/device.h"
#include "tensorpipe_like/device.h"
#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/tensor_view.h"

namespace tensorpipe_like::compat {

// Memory of the program's, on the CPU or on a GPU with its index.
struct Place {
  void* data = nullptr;
  Device device = {};
  Stream stream = nullptr;
};

// Finds the devices of a pipe's buffers, and says which pairs may be used.
class DeviceRules {
 public:
  // `routes` are bits of Routes. `cuda` is null if that cannot work here.
  DeviceRules(unsigned routes, std::shared_ptr<DeviceType> cuda)
      : routes_(routes), cuda_(std::move(cuda)) {}

  absl::StatusOr<Place> Locate(const tensorpipe::Buffer& buffer,
                               size_t length) const {
    if (buffer.holds<tensorpipe::CpuBuffer>()) {
      return Place{buffer.unwrap<tensorpipe::CpuBuffer>().ptr};
    }
    return LocateOnGpu(buffer.unwrap<tensorpipe::CudaBuffer>(), length);
  }

  // Without a target, any will do.
  absl::Status CheckRoute(Device source, std::optional<Device> target) const;

 private:
  absl::StatusOr<Place> LocateOnGpu(const tensorpipe::CudaBuffer& buffer,
                                    size_t length) const;

  unsigned routes_;
  std::shared_ptr<DeviceType> cuda_;
};

// Nothing unless it is the CPU or could be a GPU.
std::optional<Device> ToNative(const tensorpipe::Device& device);
tensorpipe::Device FromNative(Device device);

}  // namespace tensorpipe_like::compat

#endif  // TENSORPIPE_LIKE_COMPAT_DEVICE_RULES_H_
