#include "examples/opencl_device/workshop.h"

#include "examples/opencl_device/matrix.h"

namespace programs {
namespace {

constexpr char kFillSource[] = R"(
kernel void fill(global uint* matrix, long count, uint factor) {
  const long i = get_global_id(0);
  if (i < count) matrix[i] = (uint)(i + 1) * factor;
})";

}  // namespace

absl::StatusOr<Workshop> Workshop::Open(const tpl::Context& context,
                                        tpl::Device device) {
  Workshop shop;
  shop.device_ = device;
  TPL_ASSIGN_OR_RETURN(shop.context_, opencl::NewContext());
  TPL_ASSIGN_OR_RETURN(shop.type_,
                       opencl::OpenClDeviceType::Create(shop.context_.get()));
  TPL_RETURN_IF_ERROR(context.device_types().Register(
      opencl::kTypeName, /*priority=*/0, shop.type_));

  TPL_ASSIGN_OR_RETURN(cl_device_id id, shop.type_->IdOf(device));
  TPL_ASSIGN_OR_RETURN(shop.queue_, OPENCL_CREATE(clCreateCommandQueue,
                                                  shop.context_.get(), id, 0));
  TPL_ASSIGN_OR_RETURN(const auto program,
                       opencl::BuildProgram(shop.context_.get(), kFillSource));
  TPL_ASSIGN_OR_RETURN(shop.kernel_,
                       OPENCL_CREATE(clCreateKernel, program.get(), "fill"));
  return shop;
}

absl::StatusOr<tpl::Tensor> Workshop::Compute(int64_t rows, int64_t columns) {
  const cl_long count = rows * columns;
  TPL_ASSIGN_OR_RETURN(
      const auto buffer,
      OPENCL_CREATE(clCreateBuffer, context_.get(), CL_MEM_READ_WRITE,
                    count * sizeof(uint32_t), nullptr));
  TPL_RETURN_IF_ERROR(
      opencl::SetArguments(kernel_.get(), buffer.get(), count, kMatrixFactor));
  TPL_RETURN_IF_ERROR(opencl::Launch(queue_.get(), kernel_.get(), count));

  tpl::Tensor matrix;
  TPL_ASSIGN_OR_RETURN(matrix.owner, type_->Adopt(buffer.get()));
  matrix.view = tpl::TensorView::Of(static_cast<uint32_t*>(matrix.owner.get()),
                                    {rows, columns}, device_, queue_.get());
  return matrix;
}

}  // namespace programs
