#include "tensorpipe_like/compat/device_rules.h"

#include <cstdint>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/compat/twins.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::compat {
namespace {

absl::StatusOr<Device> GpuOf(void* pointer, DeviceType* cuda) {
  if (pointer == nullptr) return Device::Cuda(0);
  if (cuda == nullptr) return absl::UnavailableError("CUDA cannot work here");
  return cuda->Locate(TensorView::Bytes(pointer, 1, Device::Cuda()));
}

unsigned RoutesBetween(Device source, std::optional<Device> target) {
  const unsigned alike = source.is_cpu() ? kCpuToCpu : kGpuToGpu;
  if (!target.has_value()) return alike | kCpuWithGpu;
  return source.is_cpu() == target->is_cpu() ? alike : kCpuWithGpu;
}

}  // namespace

absl::StatusOr<Place> DeviceRules::LocateOnGpu(
    const tensorpipe::CudaBuffer& buffer, size_t length) const {
  const absl::StatusOr<Device> gpu = GpuOf(buffer.ptr, cuda_.get());
  // An empty tensor may point anywhere.
  if (!gpu.ok() && length > 0) return gpu.status();
  return Place{buffer.ptr, gpu.value_or(Device::Cuda(0)), buffer.stream};
}

absl::Status DeviceRules::CheckRoute(Device source,
                                     std::optional<Device> target) const {
  if ((routes_ & RoutesBetween(source, target)) != 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "no registered channel goes from ", source.ToString(), " to ",
      target.has_value() ? target->ToString() : "any device"));
}

std::optional<Device> ToNative(const tensorpipe::Device& device) {
  if (device.index == 0 && device.type == tensorpipe::kCpuDeviceType) {
    return Device::Cpu();
  }
  if (std::in_range<uint16_t>(device.index) &&
      device.type == tensorpipe::kCudaDeviceType) {
    return Device::Cuda(device.index);
  }
  return std::nullopt;
}

tensorpipe::Device FromNative(Device device) {
  if (device.is_cpu()) return {tensorpipe::kCpuDeviceType, 0};
  return {tensorpipe::kCudaDeviceType, device.index().value_or(0)};
}

}  // namespace tensorpipe_like::compat

tensorpipe::Device tensorpipe::CudaBuffer::getDevice() const {
  namespace native = tensorpipe_like;
  const absl::StatusOr<native::Device> gpu =
      native::compat::GpuOf(ptr, native::compat::CudaOfThisProcess().get());
  if (gpu.ok()) return native::compat::FromNative(*gpu);
  throw std::runtime_error("a CudaBuffer: " + native::MessageOf(gpu.status()));
}
