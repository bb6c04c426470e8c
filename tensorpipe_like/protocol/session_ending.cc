// The ways in which a session ends.
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/internal/message_view.h"
#include "tensorpipe_like/protocol/session.h"

namespace tensorpipe_like::protocol {

void Session::Close(Completion* completion) {
  if (finished()) {
    if (completion != nullptr) completion->Complete(close_result_);
    return;
  }
  if (completion != nullptr) closers_.push_back(completion);
  loop_.Guard([this] {
    if (!closing_) ReadAndAdvance();  // What has come counts as held.
    CloseLocally("closed here");
    if (connected()) SendStop();
    Advance();
  });
  link_.Wake();
}

void Session::Abort(const absl::Status& why) {
  if (finished()) return;
  loop_.Guard([&] {
    if (closing_ && connected()) {
      close_result_.Update(Annotate(why, link_.label));
    }
    CloseLocally("aborted here");
    if (connected()) {
      Disconnect(
          Error(absl::StatusCode::kCancelled, Cause::kClosed, "aborted here"));
    }
    Advance();
  });
  link_.Wake();
}

// This allocates nothing, and relies on little but the lists of requests. Those
// that a device or the program's allocator is working for end afterwards.
void Session::OnOutOfMemory() {
  if (!finished()) close_result_.Update(out_of_memory_);
  if (connected()) loop_.Log(LogLevel::kWarning, MessageView(out_of_memory_));
  state_.Update(out_of_memory_);
  disconnected_.Update(out_of_memory_);
  closing_ = true;
  tick_.reset();
  link_.stream->Close(out_of_memory_);
  sender_.lanes().DestroyAll();
  receiver_.lanes().DestroyAll();
  sender_.StopAll(out_of_memory_);
  receiver_.Close(out_of_memory_);
  if (callbacks_.on_open) {
    std::exchange(callbacks_.on_open, nullptr)(out_of_memory_);
  }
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
  loop_.Log(LogLevel::kInfo, MessageView(state_));
  tick_.reset();
  sender_.lanes().CloseAll();
  receiver_.lanes().CloseAll();
  link_.stream->Close(reason);
  sender_.StopAll(reason);
  receiver_.OnSenderGone(reason);
  link_.Wake();
}

void Session::Finish() {
  if (close_result_.ok() && sender_.committed_end() > peer_holds_.value_or(0)) {
    close_result_ = MakeError(
        disconnected_.code(), CauseOf(disconnected_),
        absl::StrCat(disconnected_.message(),
                     "; it may not have got every message that was sent"));
  }
  link_.poller.reset();
  link_.stream->reader.Trim();
  receiver_.Trim();
  for (Completion* closer : std::exchange(closers_, {})) {
    closer->Complete(close_result_);
  }
  callbacks_.on_finished();
}

absl::Status Session::Error(absl::StatusCode code, Cause cause,
                            const std::string& what) const {
  return MakeError(code, cause, absl::StrCat(link_.label, ": ", what));
}

absl::Status Session::PeerClosed() const {
  return Error(absl::StatusCode::kOutOfRange, Cause::kPeerClosed,
               "closed by the peer");
}

absl::Status Session::Explain(const absl::Status& fault) const {
  if (refused_ || CauseOf(fault) != Cause::kOther) {
    return Annotate(fault, link_.label);
  }
  // It is the connection's own error. A hang-up may be read in one batch with
  // the peer's last frame.
  if (peer_ended_) return PeerClosed();
  return Error(
      absl::StatusCode::kUnavailable, Cause::kPeerLost,
      absl::StrCat("the peer is lost without a close: ", fault.message()));
}

}  // namespace tensorpipe_like::protocol
