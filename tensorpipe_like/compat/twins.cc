#include "tensorpipe_like/compat/twins.h"

#include "tensorpipe_like/compat/errors.h"

namespace tensorpipe_like::compat {
namespace {

// It has no thread, and is made for its registries alone.
Context NewIdleContext() {
  return ValueOrThrow(Context::Create({.progress = Progress::kManual,
                                       .log_level = LogLevel::kOff,
                                       .credentials = Credentials()}));
}

}  // namespace

bool IsViable(const Twin& twin) {
  const std::string_view name = twin.native_name;
  if (name.empty()) return false;
  const Context context = NewIdleContext();
  if (twin.routes == kNoRoutes) return context.transports().Find(name).ok();
  if (twin.routes == kCpuToCpu) return context.cpu_channels().Find(name).ok();
  return CudaOf(context) != nullptr && context.cuda_channels().Find(name).ok();
}

const std::shared_ptr<DeviceType>& CudaOfThisProcess() {
  static const auto cuda = CudaOf(NewIdleContext());
  return cuda;
}

std::shared_ptr<DeviceType> CudaOf(const Context& context) {
  return context.device_types().Find(Device::Cuda().type()).value_or(nullptr);
}

}  // namespace tensorpipe_like::compat
