#include "examples/opencl_device/calls.h"

#include <array>
#include <vector>

#include "absl/strings/str_cat.h"

namespace opencl {

absl::Status ToStatus(const char* what, cl_int code) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  const bool lacks_memory =
      code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES ||
      code == CL_OUT_OF_HOST_MEMORY || code == CL_INVALID_BUFFER_SIZE;
  return {lacks_memory ? absl::StatusCode::kResourceExhausted
                       : absl::StatusCode::kInternal,
          absl::StrCat(what, " failed with OpenCL error ", code)};
}

absl::StatusOr<Owned<cl_context>> NewContext() {
  // The loader takes it for an error if there are none.
  cl_uint count = 0;
  clGetPlatformIDs(0, nullptr, &count);
  std::vector<cl_platform_id> platforms(count);
  clGetPlatformIDs(count, platforms.data(), nullptr);
  for (cl_platform_id platform : platforms) {
    const std::array<cl_context_properties, 3> properties = {
        CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform)};
    auto context = OPENCL_CREATE(clCreateContextFromType, properties.data(),
                                 CL_DEVICE_TYPE_ALL, nullptr, nullptr);
    if (context.ok()) return context;
  }
  return absl::UnavailableError("no OpenCL platform has a usable device");
}

absl::StatusOr<Owned<cl_program>> BuildProgram(cl_context context,
                                               const char* source) {
  TPL_ASSIGN_OR_RETURN(
      Owned<cl_program> program,
      OPENCL_CREATE(clCreateProgramWithSource, context, 1, &source, nullptr));
  TPL_RETURN_IF_ERROR(OPENCL_CALL(clBuildProgram, program.get(), 0, nullptr, "",
                                  nullptr, nullptr));
  return program;
}

absl::Status Launch(cl_command_queue queue, cl_kernel kernel, size_t count) {
  // Always the same, since a driver may compile the kernel again for each.
  constexpr size_t kGroup = 64;
  const size_t items = (count + kGroup - 1) / kGroup * kGroup;
  return OPENCL_CALL(clEnqueueNDRangeKernel, queue, kernel, 1, nullptr, &items,
                     &kGroup, 0, nullptr, nullptr);
}

}  // namespace opencl
