#ifndef TENSORPIPE_LIKE_COMPAT_DEVICE_RULES_H_
#define TENSORPIPE_LIKE_COMPAT_DEVICE_RULES_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "tensorpipe/common/buffer.h"
#include "tensorpipe/common/device.h"
#include "tensorpipe_like/compat/twins.h"
#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/tensor_view.h"

namespace tensorpipe_like::compat {

// A GPU's index, or one of the two values below.
using DeviceId = int16_t;
inline constexpr DeviceId kCpuId = -1;
inline constexpr DeviceId kAnyDeviceId = -2;

// Nothing unless it is the CPU or could be a GPU.
inline std::optional<DeviceId> IdOf(const tensorpipe::Device& device) {
  const std::string_view type = device.type;
  if (type == "cpu" && device.index == 0) return kCpuId;
  if (type == "cuda" && device.index >= 0 && device.index <= INT16_MAX) {
    return static_cast<DeviceId>(device.index);
  }
  return std::nullopt;
}

// For a device that is still empty.
inline void SetDevice(DeviceId id, tensorpipe::Device& device) {
  device.type.append(id == kCpuId ? std::string_view("cpu") : "cuda");
  device.index = id == kCpuId ? 0 : id;
}

std::string NameOf(DeviceId id);

// Memory of the program's.
struct Place {
  void* data = nullptr;
  DeviceId device = kCpuId;
  Stream stream = nullptr;
};

// Finds the devices of a pipe's buffers, and says which pairs may be used.
class DeviceRules {
 public:
  // `routes` are bits of Routes. `cuda` is null if that cannot work here.
  DeviceRules(unsigned routes, std::shared_ptr<DeviceType> cuda)
      : routes_(routes), cuda_(std::move(cuda)) {}

  absl::Status Locate(const tensorpipe::Buffer& buffer, size_t length,
                      Place& place) const {
    if (!buffer.holds<tensorpipe::CpuBuffer>()) {
      return LocateOnGpu(buffer.unwrap<tensorpipe::CudaBuffer>(), length,
                         place);
    }
    place = {buffer.unwrap<tensorpipe::CpuBuffer>().ptr};
    return absl::OkStatus();
  }

  absl::Status CheckRoute(DeviceId source, DeviceId target) const {
    const unsigned alike = source == kCpuId ? kCpuToCpu : kGpuToGpu;
    unsigned route =
        (source == kCpuId) == (target == kCpuId) ? alike : kCpuWithGpu;
    if (target == kAnyDeviceId) route = alike | kCpuWithGpu;
    return (routes_ & route) != 0 ? absl::OkStatus() : NoRoute(source, target);
  }

 private:
  static absl::Status NoRoute(DeviceId source, DeviceId target);
  absl::Status LocateOnGpu(const tensorpipe::CudaBuffer& buffer, size_t length,
                           Place& place) const;

  unsigned routes_;
  std::shared_ptr<DeviceType> cuda_;
};

}  // namespace tensorpipe_like::compat

#endif  // TENSORPIPE_LIKE_COMPAT_DEVICE_RULES_H_
