#include "tensorpipe_like/protocol/receiver.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/protocol/match_targets.h"
#include "tensorpipe_like/protocol/prepare.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/strided_copy.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::protocol {
namespace {

// What a receive that has taken its message reports for `reason`.
absl::Status AsDropped(const absl::Status& reason) {
  const Cause cause = CauseOf(reason);
  if (cause != Cause::kOther && cause != Cause::kNoPath) return reason;
  return MakeError(reason.code(), Cause::kDropped,
                   absl::StrCat(reason.message(),
                                "; the message that it had taken is dropped"));
}

Awaited WaitOf(const ReceiveRequest& request, bool has_message) {
  if (request.allocating != nullptr) return Awaited::kAllocation;
  const Incoming* message = request.taken;
  if (message == nullptr) {
    if (!has_message || !request.message_id.has_value())
      return Awaited::kMessage;
    return request.fences.empty() ? Awaited::kChannel : Awaited::kStream;
  }
  if (!request.quiet() || !message->payload_arrived) return Awaited::kData;
  return message->unfetched.empty() ? Awaited::kCommit : Awaited::kChannel;
}

}  // namespace

void Receiver::Submit(ReceiveRequest& request) {
  QueueOf(request).Push(request);
  if (!request.claimed_id.has_value()) ++unmatched_;
  request.Refuse(closed_);
  if (!request.failed() && request.claimed_id.has_value()) {
    Incoming* message = inbox_.Find(*request.claimed_id);
    if (message != nullptr && message->claimed && message->receive == nullptr) {
      message->receive = &request;
      needs_match_ = true;
      return;
    }
    request.outcome = absl::FailedPreconditionError(
        "the message has been discarded or given to another receive");
  }
  if (request.failed()) return Finish(request);
  if (unmatched_ > inbox_.queued() && granter_.Helps(request, inbox_.count())) {
    granter_.Await(awaited_end());
  }
  MatchQueued(/*take_bulk=*/false);
}

void Receiver::Cancel(ReceiveRequest& request, const absl::Status& reason) {
  request.out_of_turn = true;
  request.finished ? QueueOf(request).Finish(request) : Stop(request, reason);
}

void Receiver::Discard(uint64_t message_id) {
  Incoming* message = inbox_.Find(message_id);
  if (message == nullptr) return;
  message->claimed = false;
  if (message->receive != nullptr) return;
  Drop(*message);
  inbox_.Remove(*message);
}

void Receiver::OnSenderGone(const absl::Status& reason) {
  sender_gone_.Update(reason);
  needs_match_ = refetching_ = true;
  // A queued message is lost with no receive to say so. Those behind it go too,
  // or the next receive would take one of them in its place.
  bool after_gap = false;
  inbox_.ForEach([&](Incoming& message) {
    if (after_gap || !message.committed || !message.payload_arrived) {
      after_gap = message.queued;
      Lose(message, sender_gone_);
    }
  });
}

void Receiver::Close(const absl::Status& reason) {
  closed_.Update(reason);
  inbox_.ForEach([this](Incoming& message) {
    // Marked as lost, it is not dropped by a frame: the peer's send must fail.
    message.lost = closed_;
    message.claimed = false;
    if (message.receive != nullptr) return;
    StopReading(message);
    inbox_.Remove(message);
  });
  const auto stop = [this](ReceiveRequest& request) { Stop(request, closed_); };
  queue_.ForEachUnfinished(stop);
  claim_queue_.ForEachUnfinished(stop);
}

void Receiver::Trim() {
  inbox_.Trim();
  landing_ = std::vector<Segment>();
}

TrafficInfo Receiver::Describe(absl::Duration now) const {
  std::optional<PendingInfo> oldest;
  for (const ReceiveRequest* first : {queue_.front(), claim_queue_.front()}) {
    if (first == nullptr) continue;
    const bool has_message =
        first->claimed_id.has_value() || inbox_.HasQueued();
    const PendingInfo pending = {WaitOf(*first, has_message),
                                 now - first->submitted};
    if (!oldest.has_value() || pending.age > oldest->age) oldest = pending;
  }
  return Direction::Describe(queue_.size() + claim_queue_.size(), oldest);
}

void Receiver::Stop(Request& base, const absl::Status& reason) {
  auto& request = static_cast<ReceiveRequest&>(base);
  needs_match_ = true;
  if (request.allocating != nullptr && !request.options->allocator) {
    request.allocating.reset();
  }
  if (request.taken == nullptr) {
    CallOff(request, reason);
  } else if (!request.failed()) {
    CallOff(request, AsDropped(reason));
    StopReading(*request.taken);
    Drop(*request.taken,
         CauseOf(reason) == Cause::kNoPath ? MessageOf(reason) : "");
  }
  if (request.quiet() && request.allocating == nullptr) Finish(request);
}

void Receiver::Resume(Request& base) {
  auto& request = static_cast<ReceiveRequest&>(base);
  if (request.failed()) {
    if (request.quiet() && request.allocating == nullptr) Finish(request);
    return;
  }
  const Incoming* message = request.taken;
  if (message == nullptr) {
    needs_match_ = true;
  } else if (!message->unfetched.empty()) {
    const absl::Status status = FetchAgain(request);
    if (!status.ok()) Stop(request, status);
  } else if (request.quiet() && message->payload_arrived &&
             message->committed) {
    Finish(request);
  }
}

void Receiver::Finish(ReceiveRequest& request) {
  request.fence_watch.reset();
  if (Incoming* message = request.taken) {
    if (!request.failed()) {
      ++messages_;
      inline_bytes_ += message->inline_bytes - message->ahead_bytes;
      if (message->ahead_bytes > 0) {
        verdicts_.CountTransfer(granter_.lane(), message->ahead_bytes);
      } else if (message->only_lane != 0) {
        chooser_.OnDelivered(message->only_lane, message->fetched_bytes,
                             message->fetched_at);
      }
      if (request.kind == ReceiveRequest::Kind::kInto) {
        TakeReceipt(message->descriptor, request.target_order, request.receipt);
      }
    }
    inbox_.Remove(*message);
  } else if (request.claimed_id.has_value()) {
    Incoming* claimed = inbox_.Find(*request.claimed_id);
    if (claimed != nullptr && claimed->receive == &request) {
      claimed->receive = nullptr;
      if (!claimed->claimed) Discard(claimed->id);
    }
  } else {
    --unmatched_;
  }
  // Freeing device memory may block, and the caller did not ask for that.
  if (request.failed() && request.allocation != nullptr &&
      !request.options->allocator) {
    link_.loop.Dispose(std::move(request.allocation));
  }
  QueueOf(request).Finish(request);
}

absl::Status Receiver::UnpackPayload(ReceiveRequest& request,
                                     const Incoming& message) {
  std::vector<DeviceCopyJob> uploads;
  char* source = message.payload.data();
  for (const uint32_t tensor : message.inline_tensors) {
    const Placement& target = request.PlacementOf(tensor);
    if (target.device.is_cpu()) {
      CopyOnCpu(CopyOf(target.memory, {source, target.memory.size}));
    } else {
      TPL_RETURN_IF_ERROR(AddDeviceCopy(target, source, /*to_device=*/true,
                                        *link_.paths, uploads));
    }
    source += target.memory.size;
  }
  if (!uploads.empty()) StartCopies(request, std::move(uploads));
  return absl::OkStatus();
}

void Receiver::Fetch(ReceiveRequest& request, FetchPlan plan) {
  Incoming& message = *request.taken;
  message.only_lane = 0;
  if (plan.size() == 1) {
    if (chooser_.TraitsOf(plan[0].lane).rides_on_pipe &&
        !lanes_.HasTransfers()) {
      granter_.OnLoneFetch();
    }
    if (message.unfetched.size() == message.bulk_tensors.size()) {
      message.only_lane = plan[0].lane;
      message.fetched_bytes = RegionCursor(plan[0].regions).left();
      message.fetched_at = link_.loop.Now();
    }
  }
  message.unfetched.clear();
  for (TransferState& transfer : plan) {
    transfer.id = ++last_transfer_;
    transfer.request = &request;
    WireWriter body;
    body.Number(message.id)
        .Number(transfer.id)
        .Number(transfer.lane)
        .Number(transfer.confirmed ? 1 : 0);
    EncodeRuns(transfer.tensors, body);
    link_.Send(FrameType::kFetch, body);
    lanes_.Start(std::move(transfer));
  }
}

// Gives the tensors of a failed lane to the next.
absl::Status Receiver::FetchAgain(ReceiveRequest& request) {
  Incoming& message = *request.taken;
  TPL_RETURN_IF_ERROR(sender_gone_);
  if (request.stalled_at == PlanningPoint(message)) {
    refetching_ = true;
    return absl::OkStatus();
  }

  std::sort(message.unfetched.begin(), message.unfetched.end());
  TPL_ASSIGN_OR_RETURN(FetchPlan plan, PlanFetch(message, request, chooser_));
  if (plan.empty()) {
    request.stalled_at = PlanningPoint(message);
    refetching_ = true;
  } else {
    Fetch(request, std::move(plan));
  }
  return absl::OkStatus();
}

void Receiver::OnLaneReady(uint64_t lane, const std::string& remark) {
  chooser_.OnReady(lane, remark);
  needs_match_ = true;
}

void Receiver::OnLaneFailed(uint64_t lane, const absl::Status& reason) {
  chooser_.OnFailed(lane, MessageOf(reason));
  needs_match_ = true;
}

void Receiver::OnTransferEnded(const TransferState& transfer) {
  auto& request = static_cast<ReceiveRequest&>(*transfer.request);
  Incoming& message = *request.taken;
  if (!transfer.abandoned) {
    verdicts_.CountTransfer(transfer.lane, transfer.bytes);
    if (transfer.confirmed && !request.failed()) {
      WireWriter body;
      EncodeRuns(transfer.tensors, body.Number(message.id, transfer.lane));
      link_.Send(FrameType::kLanded, body);
    }
  } else if (transfer.confirmed && !message.committed) {
    message.unfetched.insert(message.unfetched.end(), transfer.tensors.begin(),
                             transfer.tensors.end());
  } else {
    return Stop(request,
                sender_gone_.ok()
                    ? absl::DataLossError(
                          "a channel failed after the sender may have finished")
                    : sender_gone_);
  }
  Resume(request);
}

absl::Status Receiver::OnFrame(const Frame& frame) {
  WireReader in(frame.body);
  switch (frame.type) {
    case FrameType::kMessage:
    case FrameType::kWholeMessage:
      return OnMessage(frame);
    case FrameType::kCommit:
      return OnCommit(in);
    case FrameType::kWithdraw: {
      Incoming* message = inbox_.Find(in.Number());
      if (!in.ok() || message == nullptr) break;
      if (message->committed) return MalformedFrame(frame.type);
      Lose(*message,
           MakeError(
               absl::StatusCode::kAborted, Cause::kWithdrawn,
               absl::StrCat(link_.label, ": the sender withdrew the message")));
      break;
    }
    case FrameType::kLaneFailed: {
      const uint64_t lane = in.Number();
      OnLaneFailed(lane, absl::UnavailableError(Printable(in.Bytes())));
      break;
    }
    default:
      if (frame.payload_size > 0) granter_.OnData(inbox_.count());
      return lanes_.OnNoteFrame(frame);
  }
  return in.ok() ? absl::OkStatus() : MalformedFrame(frame.type);
}

absl::Status Receiver::OnMessage(const Frame& frame) {
  // The peer has been told how many were taken.
  if (!closed_.ok()) return absl::OkStatus();
  TPL_ASSIGN_OR_RETURN(Incoming* const message, inbox_.Add(frame));
  FrameReader& reader = link_.stream->reader;
  ReceiveRequest* const request = TakeDirectly(*message);
  const char* payload =
      message->payload_arrived ? "" : reader.TakeBufferedPayload();
  if (payload == nullptr) {
    reading_ = true;
    filling_ = message;
    reader.ReadPayloadInto(PayloadTarget(*message));
    return absl::OkStatus();
  }
  message->payload_arrived = true;
  if (request == nullptr) {
    message->payload.Append(payload, frame.payload_size);
    MatchQueued(/*take_bulk=*/false);
    return absl::OkStatus();
  }
  for (const uint32_t tensor : message->inline_tensors) {
    const Region& target = request->PlacementOf(tensor).memory;
    std::memcpy(target.data, payload, target.size);
    payload += target.size;
  }
  Finish(*request);
  return absl::OkStatus();
}

Segments Receiver::PayloadTarget(Incoming& message) {
  landing_.clear();
  if (message.receive == nullptr) {
    landing_.push_back(message.payload.Reserve(message.inline_bytes));
    message.payload.Extend(message.inline_bytes);
  } else {
    for (const uint32_t tensor : message.inline_tensors) {
      landing_.push_back(message.receive->PlacementOf(tensor).memory.segment());
    }
  }
  return landing_;
}

void Receiver::OnPayloadEnd() {
  if (!std::exchange(reading_, false)) return lanes_.OnPayloadEnd();
  if (Incoming* message = std::exchange(filling_, nullptr)) {
    message->payload_arrived = true;
    if (message->receive != nullptr) Resume(*message->receive);
  }
  MatchQueued(/*take_bulk=*/false);
}

absl::Status Receiver::OnCommit(WireReader& in) {
  Incoming* message = inbox_.Find(in.Number());
  if (!in.ok()) return MalformedFrame(FrameType::kCommit);
  if (message == nullptr || !message->lost.ok()) return absl::OkStatus();
  if (message->committed || message->receive == nullptr ||
      message->receive->taken == nullptr || !message->unfetched.empty()) {
    return MalformedFrame(FrameType::kCommit);
  }
  message->committed = true;
  Resume(*message->receive);
  return absl::OkStatus();
}

void Receiver::Lose(Incoming& message, const absl::Status& reason) {
  needs_match_ = true;
  message.lost.Update(reason);
  if (message.queued) {
    StopReading(message);
    inbox_.Remove(message);
  } else if (message.receive != nullptr && message.receive->taken != nullptr) {
    Stop(*message.receive, reason);
  }
}

// Lets a waiting sender go on.
void Receiver::Drop(Incoming& message, std::string_view why_no_path) {
  if (message.committed || !message.lost.ok()) return;
  message.lost = absl::CancelledError("the message was dropped");
  link_.Send(FrameType::kDrop,
             WireWriter().Number(message.id).Bytes(CutReason(why_no_path)));
}

void Receiver::StopReading(const Incoming& message) {
  if (filling_ != &message) return;
  filling_ = nullptr;
  link_.stream->reader.ReadPayloadInto({});
}

}  // namespace tensorpipe_like::protocol
