// Turns the program's tensors into requests. These functions call device types,
// which may block, so they run off the loop unless all memory is the CPU's.
#ifndef TENSORPIPE_LIKE_PROTOCOL_PREPARE_H_
#define TENSORPIPE_LIKE_PROTOCOL_PREPARE_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "tensorpipe_like/protocol/paths.h"
#include "tensorpipe_like/protocol/request.h"

namespace tensorpipe_like::protocol {

absl::Status PrepareSend(const Message& message, size_t eager_bytes,
                         const Paths& paths, SendRequest& request);

// The short way, for an eager message of plain CPU tensors, which needs no
// request. False for any other message, valid or not.
bool PreparePlainSend(const Message& message, size_t eager_bytes,
                      MessageFrame& frame);

// The frame of a message without metadata that would fit these targets. False
// unless they are plain CPU tensors of up to `max_bytes` in all.
bool PreparePlainReceive(absl::Span<const Tensor> targets, size_t max_bytes,
                         MessageFrame& frame);

// Checks `request.targets`.
absl::Status PrepareTargets(const Paths& paths, ReceiveRequest& request);

// Whether Allocate() would call the program or a device.
bool AllocationMayBlock(const Descriptor& descriptor,
                        const ReceiveOptions& options);

absl::StatusOr<std::shared_ptr<Allocation>> Allocate(
    const Descriptor& descriptor, const ReceiveOptions& options,
    const Paths& paths);

// Adds a pair of segments to the job for its device.
absl::Status AddDeviceCopy(const Placement& on_device, char* on_host,
                           bool to_device, const Paths& paths,
                           std::vector<DeviceCopyJob>& jobs);

// Such as `tensor 3 ("fc.weight")`.
std::string TensorLabel(size_t index, const std::string& name);

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_PREPARE_H_
