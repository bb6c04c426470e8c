#include "tensorpipe_like/protocol/session.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::protocol {
namespace {

// A send that waits this long is logged.
constexpr absl::Duration kLongWait = absl::Seconds(30);

// A direction without messages for this long gives its memory back.
constexpr absl::Duration kIdleTime = absl::Seconds(10);

std::string MakeLabel(const Agreement& agreement) {
  return absl::StrCat("pipe to ", Quote(agreement.peer.name), " at ",
                      Printable(agreement.stream->traits.peer_address),
                      " over ", agreement.transport);
}

Link MakeLink(EventLoop& loop, DeviceCopier& copier, Agreement& agreement) {
  std::string label = MakeLabel(agreement);
  return {loop,
          copier,
          std::move(agreement.paths),
          std::move(agreement.stream),
          std::move(label),
          nullptr};
}

}  // namespace

Session::Session(EventLoop& loop, DeviceCopier& copier, Agreement agreement,
                 Callbacks callbacks)
    : link_(MakeLink(loop, copier, agreement)),
      info_{.peer_name = agreement.peer.name,
            .peer_address = link_.stream->traits.peer_address,
            .wire_version = agreement.version,
            .transport = agreement.transport,
            .refused_transports = agreement.refused_transports},
      callbacks_(std::move(callbacks)),
      sender_(link_, agreement.peer.credit_bytes),
      receiver_(link_, agreement.own.credit_bytes),
      peer_timeout_(agreement.own.peer_timeout),
      tick_period_(TickPeriod(peer_timeout_, agreement.peer.peer_timeout)) {
  link_.poller = loop.AddPoller(*this);
  link_.stream->connection->SetWakeHandler([this] { link_.Wake(); });
  link_.stream->reader.EndHandshake();
  receiver_.chooser().TryAll(Route());
  ScheduleTick();
}

bool Session::TrySend(const MessageFrame& frame) {
  const bool sent = sender_.TrySend(frame);
  WakeIfBusy();
  return sent;
}

void Session::Submit(SendRequest& request) {
  sender_.Submit(request);
  if (!sender_.empty()) link_.Wake();
  WakeIfBusy();
}

void Session::Submit(ReceiveRequest& request) {
  receiver_.Submit(request);
  if (finished()) return;
  if (receiver_.needs_match()) {
    Poll();
  } else {
    link_.stream->writer.Flush();  // Credit, perhaps.
  }
  if (!receiver_.empty()) link_.Wake();
  WakeIfBusy();
}

void Session::Cancel(SendRequest& request, const absl::Status& reason) {
  sender_.Cancel(request, reason);
  link_.stream->writer.Flush();
  link_.Wake();
}

void Session::Cancel(ReceiveRequest& request, const absl::Status& reason) {
  receiver_.Cancel(request, reason);
  link_.stream->writer.Flush();
  link_.Wake();
}

void Session::Discard(uint64_t message_id) {
  receiver_.Discard(message_id);
  link_.stream->writer.Flush();
  WakeIfBusy();
}

void Session::WakeIfBusy() {
  const FrameWriter& writer = link_.stream->writer;
  if (!writer.idle() || receiver_.needs_match() ||
      (connected() && !writer.error().ok())) {
    link_.Wake();
  }
}

void Session::Close(Completion* completion) {
  if (finished()) {
    if (completion != nullptr) completion->Complete(close_result_);
    return;
  }
  if (completion != nullptr) closers_.push_back(completion);
  if (!closing_) Poll();  // What has come counts as held.
  CloseLocally("closed here");
  if (connected()) SendStop();
  Advance();
  link_.Wake();
}

void Session::Abort(const absl::Status& why) {
  if (finished()) return;
  if (closing_ && connected()) close_result_.Update(Annotate(why, link_.label));
  CloseLocally("aborted here");
  Disconnect(
      Error(absl::StatusCode::kCancelled, Cause::kClosed, "aborted here"));
  Advance();
  link_.Wake();
}

void Session::CloseLocally(const char* what) {
  if (std::exchange(closing_, true)) return;
  const absl::Status closed =
      Error(absl::StatusCode::kCancelled, Cause::kClosed, what);
  state_.Update(closed);
  sender_.Refuse(closed);
  receiver_.Close(closed);
}

PipeInfo Session::Describe() const {
  PipeInfo info = info_;
  info.state = state_;
  info.sent = sender_.Describe();
  info.received = receiver_.Describe();
  return info;
}

bool Session::Poll() {
  // A heartbeat is no reason to stay awake.
  const auto traffic = [this] {
    return link_.stream->bytes_moved() - heartbeats_read_ * sizeof(FrameHeader);
  };
  const uint64_t traffic_before = traffic();
  absl::Status fault;
  if (connected()) fault = ReadFrames();
  if (!fault.ok()) {
    // What came before the fault still counts.
    sender_.Advance();
    receiver_.Advance();
    if (callbacks_.on_open) AdvanceOpening();
    Disconnect(CauseOf(fault) == Cause::kPeerFaulty
                   ? Annotate(fault, link_.label)
                   : Error(absl::StatusCode::kUnavailable, Cause::kPeerLost,
                           absl::StrCat("the peer is lost without a close: ",
                                        fault.message())));
  }
  const bool worked = Advance();
  return worked || traffic() != traffic_before;
}

bool Session::Rest() {
  if (!connected()) return true;
  const FrameWriter& writer = link_.stream->writer;
  return writer.error().ok() &&
         link_.stream->connection->PrepareToWait(!writer.idle());
}

absl::Status Session::ReadFrames() {
  FrameReader& reader = link_.stream->reader;
  const uint64_t bytes_before = reader.bytes_read();
  reader.StartBatch();
  while (true) {
    switch (reader.Next()) {
      case FrameReader::Event::kFrame:
        TPL_RETURN_IF_ERROR(OnFrame(reader.frame()));
        break;
      case FrameReader::Event::kPayloadEnd:
        receiver_.OnPayloadEnd();
        break;
      case FrameReader::Event::kError:
        return reader.error();
      case FrameReader::Event::kNone:
        // A failed write counts only once all that the peer sent has been read.
        return reader.bytes_read() == bytes_before
                   ? link_.stream->writer.error()
                   : absl::OkStatus();
    }
  }
}

absl::Status Session::OnFrame(const Frame& frame) {
  const bool may_have_payload =
      frame.type == FrameType::kMessage || frame.type == FrameType::kSenderNote;
  if (peer_ended_ || (frame.payload_size > 0 && !may_have_payload)) {
    return MalformedFrame(frame.type);
  }
  switch (frame.type) {
    case FrameType::kMessage:
    case FrameType::kCommit:
    case FrameType::kWithdraw:
    case FrameType::kSenderNote:
    case FrameType::kLaneFailed:
      return receiver_.OnFrame(frame);
    case FrameType::kCredit:
    case FrameType::kFetch:
    case FrameType::kLanded:
    case FrameType::kDrop:
    case FrameType::kReceiverNote:
    case FrameType::kOpenLane:
    case FrameType::kLaneVerdict:
    case FrameType::kCloseLane:
      return sender_.OnFrame(frame);
    case FrameType::kHeartbeat:
      ++heartbeats_read_;
      return absl::OkStatus();
    case FrameType::kProbed:
      if (std::exchange(peer_probed_, true)) break;
      sender_.OnPeerProbed();
      return absl::OkStatus();
    case FrameType::kStop:
      return OnStop(frame);
    case FrameType::kEnd:
      if (!peer_holds_.has_value()) break;
      peer_ended_ = true;
      receiver_.OnSenderGone(PeerClosed());
      return absl::OkStatus();
    case FrameType::kHello: {
      // The listener gave up while the confirmation was on its way.
      if (peer_probed_) break;
      TPL_ASSIGN_OR_RETURN(const Hello hello, DecodeHello(frame.body));
      return RefusalError(hello);
    }
  }
  return MalformedFrame(frame.type);
}

absl::Status Session::OnStop(const Frame& frame) {
  WireReader in(frame.body);
  const uint64_t count = in.Number();
  if (!in.ok() || peer_holds_.has_value()) return MalformedFrame(frame.type);
  peer_holds_ = count;
  state_.Update(PeerClosed());
  // Sends that only wait for their lanes' last reports still succeed.
  sender_.lanes().Advance();
  sender_.StopAll(PeerClosed());
  return absl::OkStatus();
}

bool Session::Advance() {
  bool worked = sender_.Advance();
  worked |= receiver_.Advance();
  if (callbacks_.on_open) AdvanceOpening();
  if (state_.ok()) {
    link_.stream->writer.Flush();
  } else {
    AdvanceClosing();
  }
  return worked;
}

void Session::AdvanceOpening() {
  if (!sent_probed_ && !receiver_.chooser().trying()) {
    sent_probed_ = true;
    link_.Send(FrameType::kProbed);
  }
  absl::Status result = disconnected_;
  if (sent_probed_ && peer_probed_ && connected()) {
    result = sender_.verdicts().CheckUsable(Route());
    result.Update(receiver_.verdicts().CheckUsable(Route()));
    if (!result.ok()) result = Annotate(result, link_.label);
  } else if (result.ok()) {
    return;
  }
  std::exchange(callbacks_.on_open, nullptr)(result);
  if (result.ok()) return;
  link_.stream->writer.Flush();  // So that the peer comes to the same result.
  CloseLocally("never opened");
  Disconnect(result);
}

// Each side sends kStop when it takes no more messages, and kEnd when it has
// nothing more to send. A side that gets kEnd follows suit.
void Session::AdvanceClosing() {
  FrameWriter& writer = link_.stream->writer;
  if (connected()) {
    if (peer_ended_ && !receiver_.lanes().HasTransfers()) SendStop();
    if (sent_stop_ && sender_.empty() && !std::exchange(sent_end_, true)) {
      link_.Send(FrameType::kEnd);
      writer.Seal();
    }
    writer.Flush();
    if (sent_end_ && peer_ended_ && writer.idle()) Disconnect(PeerClosed());
  }
  if (closing_ && !connected() && !finished() && sender_.empty() &&
      receiver_.empty() && sender_.lanes().size() == 0 &&
      receiver_.lanes().size() == 0) {
    Finish();
  }
}

void Session::SendStop() {
  if (std::exchange(sent_stop_, true)) return;
  link_.Send(FrameType::kStop, WireWriter().Number(receiver_.arrived()));
}

void Session::Disconnect(const absl::Status& reason) {
  if (!connected()) return;
  disconnected_ = reason;
  // A peer that began to close and did not finish has not closed cleanly.
  if (!closing_ && !peer_ended_) state_ = reason;
  tick_.reset();
  sender_.lanes().CloseAll();
  receiver_.lanes().CloseAll();
  link_.stream->Close();
  sender_.StopAll(reason);
  receiver_.OnSenderGone(reason);
  link_.Wake();
}

void Session::Finish() {
  if (sender_.committed_end() > peer_holds_.value_or(0)) {
    close_result_.Update(MakeError(
        disconnected_.code(), CauseOf(disconnected_),
        absl::StrCat(disconnected_.message(),
                     "; it may not have got every message that was sent")));
  }
  link_.poller.reset();
  link_.stream->reader.Trim();
  receiver_.Trim();
  for (Completion* closer : std::exchange(closers_, {})) {
    closer->Complete(close_result_);
  }
  callbacks_.on_finished();
}

void Session::ScheduleTick() {
  tick_ = link_.loop.After(tick_period_, [this] { Tick(); });
}

void Session::Tick() {
  ScheduleTick();
  Poll();  // The peer is not silent if its bytes are merely unread.
  if (!connected()) return;
  link_.Wake();
  FrameStream& stream = *link_.stream;

  // It fell silent up to one period before this was first seen.
  if (reads_.Observe(stream.reader.bytes_read(), tick_period_) + tick_period_ >=
      peer_timeout_) {
    return Disconnect(Error(absl::StatusCode::kUnavailable, Cause::kPeerSilent,
                            absl::StrCat("the peer has been silent for ",
                                         absl::FormatDuration(peer_timeout_))));
  }
  if (writes_.Observe(stream.writer.bytes_written(), tick_period_) >
          absl::ZeroDuration() &&
      stream.writer.idle()) {
    stream.writer.Write(FrameType::kHeartbeat, {}, {});
  }

  const absl::Duration no_send =
      sends_.Observe(sender_.activity(), tick_period_);
  if (!sender_.empty() && no_send >= kLongWait &&
      no_send < kLongWait + tick_period_) {
    link_.Log(LogLevel::kWarning,
              absl::StrCat("a send has waited ", absl::FormatDuration(no_send),
                           " for ", sender_.DescribeWait()));
  }
  const absl::Duration no_receive =
      receives_.Observe(receiver_.activity(), tick_period_);
  if (no_receive >= kIdleTime) {
    receiver_.Trim();
    stream.reader.Trim();
  }
  if (no_send >= kIdleTime && !sender_.lanes().HasTransfers()) {
    stream.writer.Trim();
    stream.connection->Trim();
  }
}

absl::Status Session::Error(absl::StatusCode code, Cause cause,
                            const std::string& what) const {
  return MakeError(code, cause, absl::StrCat(link_.label, ": ", what));
}

absl::Status Session::PeerClosed() const {
  return Error(absl::StatusCode::kOutOfRange, Cause::kPeerClosed,
               "closed by the peer");
}

}  // namespace tensorpipe_like::protocol
