#include "tensorpipe_like/protocol/session.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::protocol {
namespace {

// A send that waits this long is logged.
constexpr absl::Duration kLongWait = absl::Seconds(30);

std::string MakeLabel(const Agreement& agreement) {
  return absl::StrCat("pipe to ", Quote(agreement.peer.name), " at ",
                      Printable(agreement.stream->traits.peer_address),
                      " over ", agreement.transport);
}

MessageLimits LimitsOf(const Hello& hello) {
  return {hello.descriptor_bytes, hello.tensors};
}

Link MakeLink(GuardedLoop& loop, DeviceCopier& copier, Agreement& agreement) {
  std::string label = MakeLabel(agreement);
  return {loop,
          copier,
          std::move(agreement.paths),
          std::move(agreement.stream),
          std::move(label),
          nullptr,
          std::max<size_t>(agreement.max_backlog, agreement.own.credit_bytes),
          std::move(agreement.side_door)};
}

}  // namespace

Session::Session(EventLoop& loop, DeviceCopier& copier, Agreement agreement,
                 Callbacks callbacks)
    : loop_(loop, *this),
      link_(MakeLink(loop_, copier, agreement)),
      out_of_memory_(Error(absl::StatusCode::kResourceExhausted,
                           Cause::kOutOfMemory,
                           "this process ran out of memory")),
      info_{.peer_name = agreement.peer.name,
            .peer_address = link_.stream->traits.peer_address,
            .wire_version = agreement.version,
            .transport = agreement.transport,
            .refused_transports = agreement.refused_transports,
            .peer_identity = link_.stream->traits.peer_identity,
            .cipher = link_.stream->traits.cipher},
      callbacks_(std::move(callbacks)),
      sender_(link_, agreement.peer.credit_bytes, LimitsOf(agreement.peer)),
      receiver_(link_, agreement.own.credit_bytes, agreement.grant_terms),
      peer_timeout_(agreement.own.peer_timeout),
      tick_period_(TickPeriod(peer_timeout_, agreement.peer.peer_timeout)) {
  link_.poller = loop.AddPoller(*this);
  link_.stream->connection->SetWakeHandler([this] { link_.Wake(); });
  link_.stream->reader.EndHandshake(LimitsOf(agreement.own));
  receiver_.chooser().TryAll(Route());
  ScheduleTick(tick_period_);
}

bool Session::TrySend(const MessageFrame& frame, bool in_burst) {
  bool sent = false;
  GrantForTheReply();
  loop_.Guard([&] { sent = sender_.TrySend(frame, in_burst); });
  WakeIfBusy();
  return sent;
}

void Session::CatchUp() {
  if (receiver_.empty() || costly_calls()) return;
  loop_.Guard([this] {
    if (ReadAndAdvance(Reading::kWhileReceivesWait)) link_.Wake();
  });
}

void Session::Submit(SendRequest& request) {
  GrantForTheReply();
  loop_.Guard([&] { sender_.Submit(request); });
  if (!sender_.empty()) link_.Wake();
  WakeIfBusy();
}

void Session::Submit(ReceiveRequest& request) {
  loop_.Guard([&] {
    receiver_.Submit(request);
    if (receiver_.needs_match() && !finished()) {
      // What the connection has read ahead would wake nobody.
      if (ReadAndAdvance()) link_.Wake();
    } else {
      link_.stream->writer.Flush();  // Credit, perhaps.
    }
  });
  if (!receiver_.empty()) link_.Wake();
  WakeIfBusy();
}

void Session::Cancel(SendRequest& request, const absl::Status& reason) {
  loop_.Guard([&] {
    sender_.Cancel(request, reason);
    link_.stream->writer.Flush();
  });
  link_.Wake();
}

void Session::Cancel(ReceiveRequest& request, const absl::Status& reason) {
  loop_.Guard([&] {
    receiver_.Cancel(request, reason);
    link_.stream->writer.Flush();
  });
  link_.Wake();
}

void Session::Discard(uint64_t message_id) {
  loop_.Guard([&] {
    receiver_.Discard(message_id);
    link_.stream->writer.Flush();
  });
  WakeIfBusy();
}

void Session::WakeIfBusy() {
  const FrameWriter& writer = link_.stream->writer;
  if (!writer.idle() || receiver_.needs_match() ||
      (connected() && !writer.error().ok())) {
    link_.Wake();
  }
}

PipeInfo Session::Describe(absl::Duration now) const {
  PipeInfo info = info_;
  info.status = state_;
  info.sent = sender_.Describe(now);
  info.received = receiver_.Describe(now);
  info.unreceived_messages = receiver_.unreceived();
  if (connected())
    info.peer_silence = reads_.Still(link_.stream->reader.bytes_read());
  return info;
}

bool Session::Poll() {
  bool worked = true;
  loop_.Guard([&] { worked = ReadAndAdvance(); });
  return worked;
}

bool Session::ReadAndAdvance(Reading reading) {
  // A heartbeat is no reason to stay awake.
  const auto traffic = [this] {
    return link_.stream->bytes_moved() - heartbeats_read_ * sizeof(FrameHeader);
  };
  const uint64_t traffic_before = traffic();
  absl::Status fault;
  if (connected()) fault = ReadFrames(reading);
  if (!fault.ok()) {
    // What came before the fault still counts.
    sender_.Advance();
    receiver_.Advance();
    if (callbacks_.on_open) AdvanceOpening();
    Disconnect(Explain(fault));
  }
  if (ticks_slowly_) QuickenTicksIfHeard();
  const bool worked = Advance();
  return worked || traffic() != traffic_before;
}

bool Session::Rest() {
  if (!connected()) return true;
  if (receiver_.owes_grant()) {
    receiver_.HurryGrant();
    return false;
  }
  const FrameWriter& writer = link_.stream->writer;
  return writer.error().ok() &&
         link_.stream->connection->PrepareToWait(!writer.idle());
}

absl::Status Session::ReadFrames(Reading reading) {
  FrameReader& reader = link_.stream->reader;
  const uint64_t bytes_before = reader.bytes_read();
  reader.StartBatch();
  while (reading == Reading::kOneBatch || !receiver_.empty()) {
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
        if (link_.backlogged()) TPL_RETURN_IF_ERROR(CheckBacklog());
        // A failed write counts only once all that the peer sent has been read.
        return reader.bytes_read() == bytes_before
                   ? link_.stream->writer.error()
                   : absl::OkStatus();
    }
  }
  link_.Wake();  // For what has been read ahead.
  return absl::OkStatus();
}

// Tensors pass the backlog's limit by one message and one payload at most. The
// rest is control frames, which a peer can provoke without end.
absl::Status Session::CheckBacklog() const {
  const size_t backlog = link_.stream->writer.copied_bytes();
  const size_t tensors =
      sender_.largest_message() + sender_.lanes().largest_payload();
  if (backlog / 2 <= link_.max_backlog + tensors) return absl::OkStatus();
  return ProtocolError(absl::StrCat("the peer goes on sending, but has left ",
                                    backlog, " bytes unread"));
}

absl::Status Session::OnFrame(const Frame& frame) {
  const bool may_have_payload = frame.type == FrameType::kMessage ||
                                frame.type == FrameType::kWholeMessage ||
                                frame.type == FrameType::kSenderNote;
  if (peer_ended_ || (frame.payload_size > 0 && !may_have_payload)) {
    return MalformedFrame(frame.type);
  }
  switch (frame.type) {
    case FrameType::kMessage:
    case FrameType::kWholeMessage:
    case FrameType::kCommit:
    case FrameType::kWithdraw:
    case FrameType::kSenderNote:
    case FrameType::kLaneFailed:
      return receiver_.OnFrame(frame);
    case FrameType::kCredit:
    case FrameType::kGrant:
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
      refused_ = true;
      return RefusalError(hello);
    }
  }
  return MalformedFrame(frame.type);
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
  if (result.ok()) LogOpening();
  std::exchange(callbacks_.on_open, nullptr)(result);
  if (result.ok()) return;
  link_.stream->writer.Flush();  // So that the peer comes to the same result.
  CloseLocally("never opened");
  Disconnect(result);
}

void Session::LogOpening() const {
  std::string line = "open";
  for (const auto& [name, reason] : info_.refused_transports) {
    absl::StrAppend(&line, "; ", name, " is refused: ", reason);
  }
  link_.Log(LogLevel::kInfo, line);
}

void Session::ScheduleTick(absl::Duration delay) {
  tick_ = loop_.AfterAbout(delay, [this, delay] { Tick(delay); });
}

void Session::QuickenTicksIfHeard() {
  const uint64_t heard = link_.stream->reader.bytes_read();
  if (!connected() || reads_.Still(heard) > absl::ZeroDuration()) return;
  ticks_slowly_ = false;
  ScheduleTick(tick_period_);
  link_.Send(FrameType::kHeartbeat);
}

void Session::Tick(absl::Duration elapsed) {
  ReadAndAdvance();  // The peer is not silent if its bytes are merely unread.
  if (!connected()) return;
  link_.Wake();
  FrameStream& stream = *link_.stream;

  // After its last frame a peer is silent, and shows life by reading.
  const uint64_t heard =
      peer_ended_ ? stream.bytes_moved() : stream.reader.bytes_read();
  const absl::Duration silence = reads_.Observe(heard, elapsed);
  // It fell silent up to one period before this was first seen. Another half
  // makes up for late timers, so that the verdict comes within the timeout.
  const absl::Duration time_left =
      peer_timeout_ - 3 * tick_period_ / 2 - silence;
  if (time_left <= absl::ZeroDuration()) {
    return Disconnect(Error(absl::StatusCode::kUnavailable, Cause::kPeerSilent,
                            absl::StrCat("the peer has been silent for ",
                                         absl::FormatDuration(peer_timeout_))));
  }
  const absl::Duration period =
      peer_ended_ ? tick_period_
                  : TickPeriodInSilence(peer_timeout_, tick_period_, silence);
  ticks_slowly_ = period > tick_period_;
  ScheduleTick(std::min(period, time_left));
  if (writes_.Observe(stream.writer.bytes_written(), elapsed) >
          absl::ZeroDuration() &&
      stream.writer.idle()) {
    stream.writer.Write(FrameType::kHeartbeat, {}, {});
  }

  sender_.OnTick(elapsed);
  const absl::Duration no_send = sends_.Observe(sender_.activity(), elapsed);
  if (!sender_.empty() && no_send >= kLongWait &&
      no_send < kLongWait + elapsed) {
    link_.Log(LogLevel::kWarning,
              absl::StrCat("a send has waited ", absl::FormatDuration(no_send),
                           " for ", ToString(sender_.OldestWait())));
  }
  const absl::Duration no_receive =
      receives_.Observe(receiver_.activity(), elapsed);
  receiver_.chooser().OnTick(elapsed, /*is_idle=*/no_receive >= kIdleTime);
  if (no_receive >= kIdleTime) {
    receiver_.Trim();
    stream.reader.Trim();
  }
  if (no_send >= kIdleTime && !sender_.lanes().HasTransfers()) {
    stream.writer.Trim();
    stream.connection->Trim();
  }
}

}  // namespace tensorpipe_like::protocol
