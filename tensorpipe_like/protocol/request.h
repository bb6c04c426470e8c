// What callers hand to a session. A request stays where it is, owned by its
// caller, until Complete().
#ifndef TENSORPIPE_LIKE_PROTOCOL_REQUEST_H_
#define TENSORPIPE_LIKE_PROTOCOL_REQUEST_H_

#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tensorpipe_like/event_loop.h"
#include "tensorpipe_like/layout.h"
#include "tensorpipe_like/message.h"
#include "tensorpipe_like/options.h"
#include "tensorpipe_like/protocol/device_copier.h"
#include "tensorpipe_like/protocol/intrusive_list.h"
#include "tensorpipe_like/segment.h"
#include "tensorpipe_like/wire.h"

namespace tensorpipe_like::protocol {

class Completion {
 public:
  // Called once, as the last use of the request. It may destroy the request,
  // and must not call the session.
  virtual void Complete(absl::Status status) = 0;

 protected:
  ~Completion() = default;
};

// A tensor's memory.
struct Placement {
  Region memory;
  Device device;
};
using Placements = absl::InlinedVector<Placement, 3>;
using Fences = std::vector<std::shared_ptr<Fence>>;

// What sends and receives have in common.
struct Request : ListNode<Request> {
  explicit Request(Completion& on_done) : completion(on_done) {}

  // Whether nothing is using the request's memory.
  bool quiet() const { return copy_jobs.empty() && transfers.empty(); }
  bool failed() const { return !outcome.ok(); }

  // At its submission: fails it unless `reason` is OK.
  void Refuse(const absl::Status& reason) {
    outcome.Update(reason);
    out_of_turn = blocking && failed();
  }

  Completion& completion;

  // Its caller waits, so a refusal has no place in the order of callbacks.
  bool blocking = false;

  // When it was submitted, on a clock of its caller's.
  absl::Duration submitted;

  // The first error. A request may be submitted with one, to fail in its turn.
  absl::Status outcome;

  // The program's work that must end before the memory is touched.
  Fences fences;

  // Those that its placements point to.
  std::forward_list<Layout> layouts;

  std::unique_ptr<Watch> fence_watch;
  std::vector<uint64_t> copy_jobs;
  std::vector<uint64_t> transfers;
  bool finished = false;     // It waits only for its turn to complete.
  bool out_of_turn = false;  // It was cancelled, and need not wait.
};

// The frame that announces a message.
struct MessageFrame {
  WireWriter descriptor;
  size_t tensor_count = 0;
  absl::InlinedVector<Segment, 4> inline_data;  // All in host memory.
};

struct SendRequest : Request {
  using Request::Request;

  MessageFrame frame;

  // More sends are likely to follow, and may share a write with this one.
  bool in_burst = false;

  // Inline tensors that are strided or on a device are first copied to
  // `bounce`.
  std::vector<DeviceCopyJob> downloads;
  std::vector<std::unique_ptr<char[]>> bounce;

  std::vector<Placement> bulk;
  size_t bulk_bytes = 0;  // It stops at SIZE_MAX.
  bool could_go_whole = false;

  // Set once the peer has been told of the message.
  std::optional<uint64_t> id;
  std::vector<bool> landed;  // By index in `bulk`.
  size_t landed_count = 0;
  size_t fetched_count = 0;  // A tensor counts each time.
};

struct Incoming;

// New memory for a message.
struct Allocation {
  Message message;
  Placements placements;
  Fences fences;
};

struct ReceiveRequest : Request {
  using Request::Request;

  enum class Kind { kAllocate, kInto, kDescriptor };
  Kind kind = Kind::kInto;

  // The message that an earlier kDescriptor claimed; otherwise it is the next.
  std::optional<uint64_t> claimed_id;

  // Take only a message that can be received on the spot.
  bool impatient = false;

  // For kInto.
  absl::Span<const Tensor> targets;
  Placements target_placements;
  std::vector<uint32_t> target_order;  // By tensor; empty if it is the same.
  Receipt receipt;

  // For kAllocate.
  const ReceiveOptions* options = nullptr;
  uint64_t receive_bytes = Limits().receive_bytes;  // Unless the options say.
  std::shared_ptr<Allocation> allocation;
  std::unique_ptr<Watch> allocating;

  // For kDescriptor.
  Descriptor descriptor;

  // The message that the targets or the allocation fit, or that was claimed.
  std::optional<uint64_t> message_id;
  Incoming* taken = nullptr;

  // The message and LaneChooser::decisions() when a plan last had to wait. The
  // peer can prompt another try at will, and each looks at every tensor.
  std::optional<std::pair<uint64_t, uint64_t>> stalled_at;

  // Where the message's tensor goes, once `message_id` is set.
  const Placement& PlacementOf(uint32_t tensor) const {
    if (kind == Kind::kAllocate) return allocation->placements[tensor];
    return target_placements[target_order.empty() ? tensor
                                                  : target_order[tensor]];
  }
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_REQUEST_H_
