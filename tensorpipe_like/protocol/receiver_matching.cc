// The receiver's work up to the moment when a receive takes its message.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/internal/out_of_memory.h"
#include "tensorpipe_like/protocol/match_targets.h"
#include "tensorpipe_like/protocol/prepare.h"
#include "tensorpipe_like/protocol/receiver.h"
#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::protocol {
namespace {

using Kind = ReceiveRequest::Kind;

bool InlineTargetsAreCpu(const ReceiveRequest& request,
                         const Incoming& message) {
  bool all = true;
  for (const uint32_t tensor : message.inline_tensors)
    all &= request.PlacementOf(tensor).device.is_cpu();
  return all;
}

absl::Status CheckReceiveBytes(const ReceiveRequest& request,
                               const Descriptor& descriptor,
                               const std::string& label) {
  const std::optional<uint64_t>& own_limit = request.options->max_bytes;
  const uint64_t limit = own_limit.value_or(request.receive_bytes);
  uint64_t total = 0;
  bool overflows = false;
  for (const TensorDescriptor& tensor : descriptor.tensors) {
    overflows |= __builtin_add_overflow(total, tensor.byte_size, &total);
  }
  if (!overflows && total <= limit) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kResourceExhausted, Cause::kOverLimit,
      absl::StrCat(label, ": the message's tensors take ",
                   overflows ? "more than " : "",
                   overflows ? UINT64_MAX : total, " bytes, and ",
                   own_limit.has_value() ? "max_bytes" : "limits.receive_bytes",
                   " is ", limit));
}

}  // namespace

bool Receiver::TryTakePeeked(const MessageFrame& expected, Receipt& receipt) {
  FrameReader& reader = link_.stream->reader;
  const Frame& frame = reader.frame();
  WireReader in(frame.body);
  const std::string_view metadata = in.Bytes();
  // The first byte is the length of the metadata, which is zero.
  if (frame.type != FrameType::kMessage ||
      in.Rest() != expected.descriptor.view().substr(1) ||
      frame.payload_size != TotalSize(expected.inline_data)) {
    return false;
  }
  if (!metadata.empty()) receipt.metadata = metadata;
  const char* payload = reader.peeked_payload();
  for (const Segment& target : expected.inline_data) {
    std::memcpy(target.data, payload, target.size);
    payload += target.size;
  }
  reader.PassPeeked();
  ++messages_;
  inline_bytes_ += frame.payload_size;
  inbox_.CountPassed(frame, expected.tensor_count);
  return true;
}

void Receiver::MatchAll() {
  MatchQueued(/*take_bulk=*/true);
  // By id, since one may complete others.
  std::vector<uint64_t> claims;
  claim_queue_.ForEachUnfinished([&claims](const ReceiveRequest& request) {
    if (request.taken == nullptr && !request.failed())
      claims.push_back(*request.claimed_id);
  });
  std::for_each(claims.rbegin(), claims.rend(),
                [this](uint64_t id) { MatchClaimed(*inbox_.Find(id)); });
  // Those that wait for a lane to replace a failed one.
  if (std::exchange(refetching_, false)) {
    const auto resume = [this](ReceiveRequest& request) {
      if (request.taken != nullptr) Resume(request);
    };
    queue_.ForEachUnfinished(resume);
    claim_queue_.ForEachUnfinished(resume);
  }
}

void Receiver::MatchQueued(bool take_bulk) {
  while (ReceiveRequest* request = queue_.next()) {
    Incoming* message = inbox_.front();
    if (message == nullptr) {
      if (sender_gone_.ok()) return;
      Stop(*request, sender_gone_);
    } else if (!message->committed && !take_bulk) {
      needs_match_ = true;
      return;
    } else if (!message->payload_arrived || !Offer(*request, *message)) {
      return;
    }
  }
}

void Receiver::MatchClaimed(Incoming& message) {
  ReceiveRequest& request = *message.receive;
  if (message.lost.ok()) {
    Offer(request, message);
  } else {
    message.claimed = false;
    Stop(request, message.lost);
  }
}

// False if the request has to wait. Otherwise it took the message, or failed.
bool Receiver::Offer(ReceiveRequest& request, Incoming& message) {
  if (request.kind == Kind::kDescriptor) {
    request.descriptor = message.descriptor;
    request.message_id = message.id;
    inbox_.Claim(message);
    --unmatched_;
    queue_.Finish(request);
    return true;
  }
  const absl::StatusOr<bool> ready = PrepareMemory(request, message);
  if (!ready.ok()) {
    Stop(request, ready.status());
    return true;
  }
  if (!*ready) return false;
  if (request.impatient &&
      !(message.committed && InlineTargetsAreCpu(request, message))) {
    return false;
  }

  absl::StatusOr<FetchPlan> plan = FetchPlan();
  if (!message.committed) {
    if (request.stalled_at == PlanningPoint(message)) return false;
    message.unfetched.resize(message.bulk_tensors.size());
    std::iota(message.unfetched.begin(), message.unfetched.end(), 0);
    plan = PlanFetch(message, request, chooser_);
    if (!plan.ok()) {
      Stop(request, Annotate(plan.status(), link_.label));
      return true;
    }
    if (plan->empty()) {
      request.stalled_at = PlanningPoint(message);
      return false;
    }
  }
  Take(request, message);
  Fetch(request, *std::move(plan));
  const absl::Status unpacked = UnpackPayload(request, message);
  unpacked.ok() ? Resume(request) : Stop(request, unpacked);
  return true;
}

// Lets a waiting receive take an eager message that has just been announced, if
// the payload can go straight into its memory.
ReceiveRequest* Receiver::TakeDirectly(Incoming& message) {
  ReceiveRequest* request = queue_.next();
  if (request == nullptr || request->kind == Kind::kDescriptor ||
      request->impatient || !message.committed || inbox_.front() != &message ||
      !PrepareMemory(*request, message).value_or(false) ||
      !InlineTargetsAreCpu(*request, message) || !request->layouts.empty()) {
    return nullptr;
  }
  Take(*request, message);
  return request;
}

// Whether the request has memory for this message, and may write to it.
absl::StatusOr<bool> Receiver::PrepareMemory(ReceiveRequest& request,
                                             const Incoming& message) {
  if (request.allocating != nullptr) return false;
  if (request.message_id == message.id) return PassFences(request);
  request.message_id.reset();
  if (request.kind == Kind::kInto) {
    TPL_RETURN_IF_ERROR(MatchTargets(message.descriptor, request.targets,
                                     request.target_order));
  } else {
    // What it has was for a message that has been withdrawn.
    link_.loop.Dispose(std::move(request.allocation));
    request.fence_watch.reset();
    request.fences.clear();
    TPL_RETURN_IF_ERROR(
        CheckReceiveBytes(request, message.descriptor, link_.label));
    if (AllocationMayBlock(message.descriptor, *request.options)) {
      if (!request.impatient) AllocateOffLoop(request, message);
      return false;
    }
    TPL_ASSIGN_OR_RETURN(request.allocation, CatchOutOfMemory([&] {
                           return Allocate(message.descriptor, *request.options,
                                           *link_.paths);
                         }));
  }
  request.message_id = message.id;
  return PassFences(request);
}

void Receiver::AllocateOffLoop(ReceiveRequest& request,
                               const Incoming& message) {
  // The program's allocator is not copied, so that it is never destroyed late:
  // a request that has one outlives the call. Others need not.
  const ReceiveOptions* borrowed =
      request.options->allocator ? request.options : nullptr;
  request.allocating = link_.loop.Offload(
      [borrowed, descriptor = message.descriptor, paths = link_.paths,
       plain = ReceiveOptions{.device = request.options->device,
                              .stream = request.options->stream}] {
        return Allocate(descriptor, borrowed != nullptr ? *borrowed : plain,
                        *paths);
      },
      [this, &request, id = message.id](
          absl::StatusOr<std::shared_ptr<Allocation>> allocation) {
        request.allocating.reset();
        link_.Wake();
        if (!allocation.ok()) return Stop(request, allocation.status());
        request.allocation = *std::move(allocation);
        request.fences = std::move(request.allocation->fences);
        request.message_id = id;
        Resume(request);
      });
}

void Receiver::Take(ReceiveRequest& request, Incoming& message) {
  if (!request.claimed_id.has_value()) {
    queue_.BeginNext();
    --unmatched_;
  }
  inbox_.Dequeue(message);
  message.receive = &request;
  request.taken = &message;
}

}  // namespace tensorpipe_like::protocol
