#ifndef EXAMPLES_OPENCL_DEVICE_COPY_QUEUE_H_
#define EXAMPLES_OPENCL_DEVICE_COPY_QUEUE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "examples/opencl_device/buffer_addresses.h"
#include "examples/opencl_device/calls.h"
#include "tensorpipe_like/device_type.h"

namespace opencl {

// The kernel that copies strided tensors.
absl::StatusOr<Owned<cl_program>> BuildCopyProgram(cl_context context);

// Runs copies, with layouts or without, on `queue`. That must be in order, and
// may be shared. `program` is from BuildCopyProgram().
absl::StatusOr<std::unique_ptr<tensorpipe_like::CopyQueue>> NewCopyQueueOn(
    cl_context context, Owned<cl_command_queue> queue, cl_program program,
    std::shared_ptr<const BufferAddresses> addresses);

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_DEVICE_COPY_QUEUE_H_
