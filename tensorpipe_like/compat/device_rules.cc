#include "tensorpipe_like/compat/device_rules.h"

#include <stdexcept>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::compat {
namespace {

absl::StatusOr<DeviceId> GpuOf(void* pointer, DeviceType* cuda) {
  if (pointer == nullptr) return DeviceId{0};
  if (cuda == nullptr) return absl::UnavailableError("CUDA cannot work here");
  TPL_ASSIGN_OR_RETURN(const Device gpu, cuda->Locate(TensorView::Bytes(
                                             pointer, 1, Device::Cuda())));
  return static_cast<DeviceId>(gpu.index().value_or(0));
}

}  // namespace

std::string NameOf(DeviceId id) {
  if (id == kAnyDeviceId) return "any device";
  return id == kCpuId ? "cpu:0" : absl::StrCat("cuda:", id);
}

absl::Status DeviceRules::NoRoute(DeviceId source, DeviceId target) {
  return absl::FailedPreconditionError(
      absl::StrCat("no registered channel goes from ", NameOf(source), " to ",
                   NameOf(target)));
}

absl::Status DeviceRules::LocateOnGpu(const tensorpipe::CudaBuffer& buffer,
                                      size_t length, Place& place) const {
  const absl::StatusOr<DeviceId> gpu = GpuOf(buffer.ptr, cuda_.get());
  place = {buffer.ptr, gpu.value_or(DeviceId{0}), buffer.stream};
  // An empty tensor may point anywhere.
  return length == 0 ? absl::OkStatus() : gpu.status();
}

}  // namespace tensorpipe_like::compat

tensorpipe::Device tensorpipe::CudaBuffer::getDevice() const {
  namespace native = tensorpipe_like;
  const auto gpu =
      native::compat::GpuOf(ptr, native::compat::CudaOfThisProcess().get());
  if (gpu.ok()) return {kCudaDeviceType, *gpu};
  throw std::runtime_error("a CudaBuffer: " + native::MessageOf(gpu.status()));
}
