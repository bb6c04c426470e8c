// OpenCL's C calls, with statuses and owning handles.
#ifndef EXAMPLES_OPENCL_DEVICE_CALLS_H_
#define EXAMPLES_OPENCL_DEVICE_CALLS_H_

#include <CL/cl.h>

#include <memory>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorpipe_like/status_macros.h"

// Calls a function that returns an error code, and gives a status.
#define OPENCL_CALL(function, ...) \
  ::opencl::ToStatus(#function, function(__VA_ARGS__))

// Calls a clCreate function, less its last argument, and gives a StatusOr of
// the new object's owner.
#define OPENCL_CREATE(function, ...) \
  ::opencl::Create(#function,        \
                   [&](cl_int* code) { return function(__VA_ARGS__, code); })

namespace opencl {

absl::Status ToStatus(const char* what, cl_int code);

struct Release {
  void operator()(cl_command_queue queue) { clReleaseCommandQueue(queue); }
  void operator()(cl_context context) { clReleaseContext(context); }
  void operator()(cl_event event) { clReleaseEvent(event); }
  void operator()(cl_kernel kernel) { clReleaseKernel(kernel); }
  void operator()(cl_mem buffer) { clReleaseMemObject(buffer); }
  void operator()(cl_program program) { clReleaseProgram(program); }
};

// Holds one of an object's references.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

template <typename Call, typename Handle = std::invoke_result_t<Call, cl_int*>>
absl::StatusOr<Owned<Handle>> Create(const char* what, Call call) {
  cl_int code = CL_SUCCESS;
  Owned<Handle> object(call(&code));
  TPL_RETURN_IF_ERROR(ToStatus(what, code));
  return object;
}

// A context of all the devices of the first platform that has any.
absl::StatusOr<Owned<cl_context>> NewContext();

// Compiles `source` for all the devices of `context`.
absl::StatusOr<Owned<cl_program>> BuildProgram(cl_context context,
                                               const char* source);

// Sets all of a kernel's arguments, whose sizes must be the kernel's own.
template <typename... Arguments>
absl::Status SetArguments(cl_kernel kernel, const Arguments&... arguments) {
  absl::Status status;
  cl_uint index = 0;
  // NOLINTBEGIN(bugprone-sizeof-expression): a cl_mem is passed as a pointer.
  (status.Update(OPENCL_CALL(clSetKernelArg, kernel, index++, sizeof(arguments),
                             &arguments)),
   ...);
  // NOLINTEND(bugprone-sizeof-expression)
  return status;
}

// Queues `count` work-items or a few more, which the kernel must ignore.
absl::Status Launch(cl_command_queue queue, cl_kernel kernel, size_t count);

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_DEVICE_CALLS_H_
