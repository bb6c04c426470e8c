#ifndef TENSORPIPE_COMMON_DEVICE_H_
#define TENSORPIPE_COMMON_DEVICE_H_

#include <cstddef>
#include <functional>
#include <string>
#include <utility>

namespace tensorpipe {

// NOLINTBEGIN(readability-identifier-naming)
inline const std::string kCpuDeviceType = "cpu";
inline const std::string kCudaDeviceType = "cuda";
// NOLINTEND(readability-identifier-naming)

// Where memory lies, as the process that owns it numbers its devices. The CPU's
// index is 0. A value type.
struct Device {
  Device() = default;
  Device(std::string device_type, int device_index)
      : type(std::move(device_type)), index(device_index) {}

  // Such as "cuda:1".
  std::string toString() const { return type + ":" + std::to_string(index); }

  bool operator==(const Device& other) const {
    return index == other.index && type == other.type;
  }

  std::string type;
  int index = 0;
};

}  // namespace tensorpipe

template <>
struct std::hash<tensorpipe::Device> {
  size_t operator()(const tensorpipe::Device& device) const noexcept {
    return hash<string>()(device.type) + static_cast<size_t>(device.index);
  }
};

template <>
// NOLINTNEXTLINE(bugprone-std-namespace-modification): Device is ours.
struct std::hash<std::pair<tensorpipe::Device, tensorpipe::Device>> {
  size_t operator()(const pair<tensorpipe::Device, tensorpipe::Device>& route)
      const noexcept {
    const hash<tensorpipe::Device> hash_device;
    return hash_device(route.first) * 65599 + hash_device(route.second);
  }
};

#endif  // TENSORPIPE_COMMON_DEVICE_H_
