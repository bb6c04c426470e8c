#ifndef TENSORPIPE_LIKE_TENSOR_CPU_DEVICE_TYPE_H_
#define TENSORPIPE_LIKE_TENSOR_CPU_DEVICE_TYPE_H_

#include <memory>

#include "tensorpipe_like/device_type.h"

namespace tensorpipe_like {

// Ordinary memory as a device type, so that one piece of code serves every pair
// of devices. Its copies are done by the time that Enqueue() returns. Hidden,
// since a shared library exports the rest of this namespace.
[[gnu::visibility("hidden")]] std::shared_ptr<DeviceType> NewCpuDeviceType();

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_TENSOR_CPU_DEVICE_TYPE_H_
