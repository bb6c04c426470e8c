#include "tensorpipe_like/protocol/sender.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/internal/message_view.h"
#include "tensorpipe_like/protocol/descriptor_codec.h"
#include "tensorpipe_like/protocol/fetch_plan.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::protocol {
namespace {

// Small messages of a burst are gathered before a write. Where that is cheap,
// only a few are, so that the peer can get on with them.
struct BurstLimits {
  size_t payload_bytes;
  size_t gathered_bytes;
};
constexpr BurstLimits kCostlyBurst = {size_t{4} << 10, size_t{64} << 10};
constexpr BurstLimits kCheapBurst = {256, 768};

// Routes times channels, with room for a few from outside the tree.
constexpr size_t kMaxLanes =
    (PeerDevices::kMost + 1) * (PeerDevices::kMost + 1) * 8;

}  // namespace

void Sender::Submit(SendRequest& request) {
  if (queue_.empty()) ++busy_spells_;
  queue_.Push(request);
  request.Refuse(refusal_);
  if (!PeerTakes(request.frame)) request.Refuse(OverLimit(request.frame));
  Resume(request);
  AnnounceReady();
}

void Sender::Cancel(SendRequest& request, const absl::Status& reason) {
  request.out_of_turn = true;
  if (FrameWriter& writer = link_.stream->writer;
      &request == lender_ && writer.error().ok()) {
    // Its only frame has begun, so it is too late.
    writer.GiveBack();
    return EndLoan();
  }
  request.finished ? queue_.Finish(request) : Stop(request, reason);
}

void Sender::StopAll(const absl::Status& reason) {
  Refuse(reason);
  queue_.ForEachUnfinished(
      [&](SendRequest& request) { Stop(request, reason); });
}

void Sender::OnPeerProbed() {
  const std::vector<ChannelInfo> tried = verdicts_.List();
  uint64_t rank = tried.size();
  for (const auto& channel : link_.paths->cpu_channels) {
    if (FindEntry(tried, channel.name) != nullptr) continue;
    verdicts_.Record({.rank = rank++,
                      .info = {.name = channel.name,
                               .detail = "the receiver has no such channel"}});
  }
}

Awaited Sender::OldestWait() const {
  const SendRequest& request = *queue_.front();
  if (!request.fences.empty()) return Awaited::kStream;
  if (!request.quiet() || &request == lender_) return Awaited::kData;
  if (!request.id.has_value() && IsGranted(request) &&
      sent_ahead_ >= grant_.allowance) {
    return Awaited::kCredit;
  }
  if (!request.id.has_value() && credit_.open())
    return Awaited::kData;  // Earlier data.
  return request.id.has_value() ? Awaited::kReceive : Awaited::kCredit;
}

TrafficInfo Sender::Describe(absl::Duration now) const {
  if (queue_.empty()) return Direction::Describe(0, std::nullopt);
  return Direction::Describe(queue_.size(),
                             {{OldestWait(), now - queue_.front()->submitted}});
}

void Sender::Stop(Request& base, const absl::Status& reason) {
  auto& request = static_cast<SendRequest&>(base);
  if (&request == lender_) {
    if (EndLoanIfWritten()) return;
    // The peer takes no more messages, or is gone.
    link_.stream->writer.GiveBack();
    lender_ = nullptr;
  }
  CallOff(request, reason);
  const std::optional<uint64_t> id = request.id;
  if (id.has_value() && offered_.erase(*id) > 0) {
    link_.Send(FrameType::kWithdraw, WireWriter().Number(*id));
  }
  Resume(request);
}

void Sender::Resume(Request& base) {
  auto& request = static_cast<SendRequest&>(base);
  if (!request.quiet()) return;
  if (request.failed()) return queue_.Finish(request);
  if (!request.id.has_value()) {
    if (PassFences(request) && !request.downloads.empty()) {
      StartCopies(request, std::exchange(request.downloads, {}));
    }
    return;
  }
  if (!offered_.contains(*request.id)) return Commit(request);  // Dropped.
  if (request.landed_count == request.landed.size()) {
    offered_.erase(*request.id);
    link_.Send(FrameType::kCommit, WireWriter().Number(*request.id));
    Commit(request);
  }
}

void Sender::AnnounceReady() {
  // After a failed write the session fails the rest, once it knows the cause.
  const FrameWriter& writer = link_.stream->writer;
  while (HasRoom() && writer.error().ok() && lender_ == nullptr) {
    SendRequest* request = queue_.next();
    if (request == nullptr || !request->fences.empty() || !request->quiet()) {
      return;
    }
    if (!IsGranted(*request)) {
      Announce(*request);
    } else if (sent_ahead_ < grant_.allowance && !writer.borrowing()) {
      SendWhole(*request);
    } else {
      return;
    }
  }
}

bool Sender::TrySend(const MessageFrame& frame, bool in_burst) {
  if (!queue_.empty() || !refusal_.ok() || !HasRoom() || !PeerTakes(frame) ||
      !Write(frame, in_burst))
    return false;
  ++messages_;
  committed_end_ = next_id_;
  return true;
}

absl::Status Sender::OverLimit(const MessageFrame& frame) const {
  const std::string excess =
      frame.tensor_count > peer_limits_.tensors
          ? absl::StrCat("the message has ", frame.tensor_count,
                         " tensors, and the peer's limits.tensors is ",
                         peer_limits_.tensors)
          : absl::StrCat("the message's names, shapes and metadata take ",
                         frame.descriptor.view().size(),
                         " bytes, and the peer's limits.descriptor_bytes is ",
                         peer_limits_.descriptor_bytes);
  return MakeError(absl::StatusCode::kResourceExhausted, Cause::kOverLimit,
                   absl::StrCat(link_.label, ": ", excess));
}

// Gives the message the next id, unless the connection has failed.
bool Sender::Write(const MessageFrame& frame, bool in_burst) {
  FrameWriter& writer = link_.stream->writer;
  const std::string_view body = frame.descriptor.view();
  const size_t payload_size = TotalSize(frame.inline_data);
  const BurstLimits& burst =
      link_.stream->traits.costly_calls ? kCostlyBurst : kCheapBurst;
  if (in_burst && payload_size <= burst.payload_bytes &&
      writer.copied_bytes() < burst.gathered_bytes) {
    writer.Queue(FrameType::kMessage, body, frame.inline_data);
  } else {
    writer.Write(FrameType::kMessage, body, frame.inline_data);
  }
  if (!writer.error().ok()) return false;
  credit_.Use(CreditCost(body.size(), payload_size, frame.tensor_count));
  largest_message_ = std::max(largest_message_, body.size() + payload_size);
  inline_bytes_ += payload_size;
  ++next_id_;
  return true;
}

void Sender::Announce(SendRequest& request) {
  if (!Write(request.frame, request.in_burst)) return;
  queue_.BeginNext();
  request.id = next_id_ - 1;
  if (request.bulk.empty()) return Commit(request);

  credit_.Use(AnnouncementCost(request.bulk_bytes));
  offered_.emplace(*request.id, &request);
  request.landed.resize(request.bulk.size());
  link_.stream->reader.ExpectRepliesAbout(request.bulk.size());
  for (const Placement& tensor : request.bulk) {
    if (std::find(sources_.begin(), sources_.end(), tensor.device) ==
        sources_.end()) {
      sources_.push_back(tensor.device);
    }
  }
}

void Sender::SendWhole(SendRequest& request) {
  FrameWriter& writer = link_.stream->writer;
  MessageFrame& frame = request.frame;
  const std::string_view body = frame.descriptor.view();
  const size_t inline_size = TotalSize(frame.inline_data);
  const size_t payload_size = inline_size + request.bulk_bytes;
  for (const Placement& tensor : request.bulk) {
    frame.inline_data.push_back(tensor.memory.segment());
  }
  writer.Borrow(FrameType::kWholeMessage, body, frame.inline_data);
  lender_ = &request;
  loan_end_ = writer.bytes_written() + writer.copied_bytes() + payload_size;
  queue_.BeginNext();
  request.id = next_id_++;
  credit_.Use(CreditCost(body.size(), inline_size, frame.tensor_count));
  sent_ahead_ += request.bulk_bytes;
  largest_message_ = std::max(largest_message_, body.size() + payload_size);
  inline_bytes_ += inline_size;
  writer.Flush();
  EndLoanIfWritten();
}

bool Sender::EndLoanIfWritten() {
  if (lender_ == nullptr || link_.stream->writer.bytes_written() < loan_end_) {
    return false;
  }
  EndLoan();
  return true;
}

void Sender::EndLoan() {
  verdicts_.CountTransfer(grant_.lane, lender_->bulk_bytes);
  Commit(*std::exchange(lender_, nullptr));
}

void Sender::Commit(SendRequest& request) {
  ++messages_;
  committed_end_ = std::max(committed_end_, *request.id + 1);
  queue_.Finish(request);
}

void Sender::OnLaneFailed(uint64_t lane, const absl::Status& reason) {
  link_.Send(FrameType::kLaneFailed,
             WireWriter().Number(lane).Bytes(CutReason(MessageView(reason))));
}

void Sender::MarkLanded(SendRequest& request, uint64_t lane,
                        const std::vector<uint32_t>& tensors) {
  size_t bytes = 0;
  for (const uint32_t tensor : tensors) {
    if (request.landed[tensor]) continue;
    request.landed[tensor] = true;
    ++request.landed_count;
    bytes += request.bulk[tensor].memory.size;
  }
  verdicts_.CountTransfer(lane, bytes);
}

void Sender::OnTransferEnded(const TransferState& transfer) {
  auto& request = static_cast<SendRequest&>(*transfer.request);
  if (!transfer.abandoned && !transfer.confirmed) {
    MarkLanded(request, transfer.lane, transfer.tensors);
  }
  Resume(request);
}

absl::Status Sender::OnFrame(const Frame& frame) {
  WireReader in(frame.body);
  absl::Status status;
  switch (frame.type) {
    case FrameType::kCredit:
      if (!credit_.Restore(in.Number())) in.Reject();
      break;
    case FrameType::kGrant:
      grant_ = DecodeGrant(in);
      break;
    case FrameType::kFetch:
      status = OnFetch(in);
      break;
    case FrameType::kLanded:
      OnLanded(in);
      break;
    case FrameType::kDrop:
      status = OnDrop(in);
      break;
    case FrameType::kOpenLane:
      status = OnOpenLane(in);
      break;
    case FrameType::kLaneVerdict:
      status = OnVerdict(in);
      break;
    case FrameType::kCloseLane:
      lanes_.Close(in.Number());
      break;
    default:
      return lanes_.OnNoteFrame(frame);
  }
  return in.ok() ? status : MalformedFrame(frame.type);
}

absl::Status Sender::OnFetch(WireReader& in) {
  const auto offer = offered_.find(in.Number());
  TransferState transfer = {.id = in.Number(),
                            .lane = in.Number(),
                            .confirmed = in.NumberUpTo(1) == 1};
  const Route* route = lanes_.RouteOf(transfer.lane);
  // A withdrawal or the lane's failure is then on its way to the peer.
  if (offer == offered_.end() || route == nullptr) return absl::OkStatus();
  SendRequest& request = *offer->second;
  transfer.request = &request;
  transfer.tensors = DecodeRuns(in, request.bulk.size());
  transfer.regions.reserve(transfer.tensors.size());
  for (const uint32_t tensor : transfer.tensors) {
    if (request.bulk[tensor].device != route->source) in.Reject();
    transfer.regions.push_back(request.bulk[tensor].memory);
  }
  if (!in.ok() || transfer.tensors.empty() ||
      transfer.id <= std::exchange(last_transfer_, transfer.id)) {
    return MalformedFrame(FrameType::kFetch);
  }
  // A tensor is fetched again only from a channel that has yet to fail.
  const size_t channels = std::max(link_.paths->cpu_channels.size(),
                                   link_.paths->cuda_channels.size());
  request.fetched_count += transfer.tensors.size();
  if (request.fetched_count > channels * request.bulk.size() ||
      request.transfers.size() >= kMaxLanes) {
    return ProtocolError("a message is fetched too often");
  }
  lanes_.Start(std::move(transfer));
  return absl::OkStatus();
}

void Sender::OnLanded(WireReader& in) {
  const auto offer = offered_.find(in.Number());
  if (offer == offered_.end()) return;
  SendRequest& request = *offer->second;
  const uint64_t lane = in.Number();
  const std::vector<uint32_t> tensors = DecodeRuns(in, request.bulk.size());
  const auto landed = [&request](uint32_t tensor) -> bool {
    return request.landed[tensor];
  };
  if (!in.ok() || tensors.empty() ||
      std::any_of(tensors.begin(), tensors.end(), landed)) {
    return in.Reject();
  }
  MarkLanded(request, lane, tensors);
  Resume(request);
}

absl::Status Sender::OnDrop(WireReader& in) {
  const uint64_t id = in.Number();
  const std::string_view why_no_path = in.Bytes();
  const auto offer = offered_.extract(id);
  if (offer.empty()) return absl::OkStatus();
  absl::Status outcome;
  if (!why_no_path.empty()) {
    outcome =
        MakeError(absl::StatusCode::kFailedPrecondition, Cause::kNoPath,
                  absl::StrCat(link_.label, ": ", Printable(why_no_path)));
  }
  Stop(*offer.mapped(), outcome);
  return absl::OkStatus();
}

absl::Status Sender::OnOpenLane(WireReader& in) {
  const uint64_t lane = in.Number();
  const std::string_view name = in.Bytes();
  const Route route = {DecodeDevice(in), DecodeDevice(in)};
  if (!in.ok() || lane <= std::exchange(last_lane_, lane) ||
      std::find(sources_.begin(), sources_.end(), route.source) ==
          sources_.end()) {
    return MalformedFrame(FrameType::kOpenLane);
  }
  const absl::Status status = OpenLane(lane, name, route);
  if (!status.ok()) OnLaneFailed(lane, status);
  return absl::OkStatus();
}

absl::Status Sender::OpenLane(uint64_t lane, std::string_view name,
                              const Route& route) {
  const auto* channel = FindEntry(link_.paths->ChannelsFor(route), name);
  if (channel == nullptr)
    return absl::NotFoundError("the sender has no such channel");
  TPL_RETURN_IF_ERROR(
      allowance_.Admit(lane, channel, route, lanes_, activity()));
  return lanes_.Open(lane, *channel, route);
}

absl::Status Sender::OnVerdict(WireReader& in) {
  Verdict verdict = DecodeVerdict(in);
  if (!in.ok()) return MalformedFrame(FrameType::kLaneVerdict);
  // A lane is found usable once, its remark changes once, and a refusal is
  // final.
  if (verdicts_.size() >= kMaxLanes ||
      ++verdicts_read_ > kMaxLanes + 2 * allowance_.admitted()) {
    return ProtocolError("too many verdicts on channels");
  }
  verdict.info.usable ? lanes_.OnPeerReady(verdict.lane)
                      : lanes_.Close(verdict.lane);
  verdicts_.Record(std::move(verdict));
  return absl::OkStatus();
}

}  // namespace tensorpipe_like::protocol
