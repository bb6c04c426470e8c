#ifndef EXAMPLES_OPENCL_DEVICE_OPENCL_DEVICE_TYPE_H_
#define EXAMPLES_OPENCL_DEVICE_OPENCL_DEVICE_TYPE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "examples/opencl_device/buffer_addresses.h"
#include "examples/opencl_device/calls.h"
#include "tensorpipe_like/device_type.h"

namespace opencl {

namespace tpl = tensorpipe_like;

inline constexpr char kTypeName[] = "opencl";

// The buffers of one cl_context, as a kind of memory for tensors. "opencl:N" is
// the context's device N, and a Stream is a cl_command_queue, or null for none.
//
//   auto type = OpenClDeviceType::Create(cl_context);
//   context.device_types().Register(kTypeName, /*priority=*/0, *type);
//
// There is no guard here, because OpenCL has no current device: each call names
// its queue or context. A type that has one (hipSetDevice(), say) sets it and
// restores it within each method, in CopyQueue::Enqueue() and in its deleters,
// since the library calls them on any thread, the program's included.
//
// OpenCL leaves it undefined to write a buffer on one queue while another uses
// it, even at other offsets. So keep kernels off the whole of a target's buffer
// until its receive is over, and from writing a source's until its send is.
class OpenClDeviceType final : public tpl::DeviceType {
 public:
  // Takes a reference of its own to `context`, and compiles a kernel.
  static absl::StatusOr<std::shared_ptr<OpenClDeviceType>> Create(
      cl_context context);

  // Gives a buffer of the program's an address, for TensorView::data. Offsets
  // may be added to it. The result holds a reference to the buffer.
  absl::StatusOr<std::shared_ptr<void>> Adopt(cl_mem buffer);

  // The buffer and offset of a view's `data`, to pass to a kernel.
  absl::StatusOr<Place> PlaceOf(const tpl::TensorView& view) const {
    return addresses_->Find(view.data);
  }

  // Device 0 if `device` has no index.
  absl::StatusOr<cl_device_id> IdOf(tpl::Device device) const;

  absl::StatusOr<std::vector<std::string>> ListDevices() override;
  absl::StatusOr<tpl::Device> Locate(const tpl::TensorView& view) override;
  absl::StatusOr<std::shared_ptr<tpl::Fence>> Mark(tpl::Device device,
                                                   tpl::Stream stream) override;
  absl::StatusOr<std::shared_ptr<void>> Allocate(tpl::Device device,
                                                 size_t bytes) override;
  absl::StatusOr<std::shared_ptr<void>> AllocateStaging(tpl::Device device,
                                                        size_t bytes) override;
  absl::StatusOr<std::unique_ptr<tpl::CopyQueue>> NewCopyQueue(
      tpl::Device device) override;

 private:
  OpenClDeviceType() = default;

  absl::StatusOr<size_t> IndexOf(tpl::Device device) const;
  absl::StatusOr<Owned<cl_command_queue>> QueueOf(tpl::Device device) const;

  Owned<cl_context> context_;
  Owned<cl_program> copy_program_;
  std::vector<cl_device_id> ids_;

  // One for all the copies of a device, since two may go to the same buffer.
  std::vector<Owned<cl_command_queue>> queues_;

  const std::shared_ptr<BufferAddresses> addresses_ =
      std::make_shared<BufferAddresses>();
};

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_DEVICE_OPENCL_DEVICE_TYPE_H_
