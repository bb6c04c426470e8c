#ifndef EXAMPLES_OPENCL_DEVICE_EVENT_FENCE_H_
#define EXAMPLES_OPENCL_DEVICE_EVENT_FENCE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "examples/opencl_device/calls.h"
#include "tensorpipe_like/device_type.h"

namespace opencl {

// The point after all that `queue` now holds, even if it runs out of order.
// OpenCL has no default queue, so a null one holds nothing.
absl::StatusOr<std::shared_ptr<tensorpipe_like::Fence>> FenceAfter(
    cl_command_queue queue);

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_DEVICE_EVENT_FENCE_H_
