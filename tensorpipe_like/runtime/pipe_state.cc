#include "tensorpipe_like/runtime/pipe_state.h"

#include <mutex>
#include <utility>

#include "tensorpipe_like/protocol/prepare.h"

namespace tensorpipe_like::runtime {
namespace {

// A send this soon after another is taken for part of a burst.
constexpr std::chrono::microseconds kBurstGap(3);

// The short way copies the payload once more, which beyond this costs too much.
constexpr size_t kShortReceiveBytes = size_t{8} << 10;
constexpr int kTriesPerClockRead = 32;

}  // namespace

std::shared_ptr<PipeState> PipeState::Create(ContextState& context,
                                             protocol::Agreement agreement,
                                             OnOpen on_open) {
  auto pipe = std::make_shared<PipeState>(context, std::move(agreement),
                                          std::move(on_open));
  context.Add(*pipe, pipe);
  return pipe;
}

PipeState::PipeState(ContextState& context, protocol::Agreement agreement,
                     OnOpen on_open)
    : context_(context.shared_from_this()),
      session_(context.loop(), context.copier(), std::move(agreement),
               {std::move(on_open), [this] { OnFinished(); }}) {}

bool PipeState::TrySend(const Message& message) {
  protocol::MessageFrame frame;
  bool plain = false;
  HadMemoryFor(
      [&] { plain = PreparePlainSend(message, options().eager_bytes, frame); });
  if (!plain || engine().forked()) return false;
  const std::lock_guard lock(engine());
  return engine().MayBlock() && session_.TrySend(frame);
}

bool PipeState::TryReceiveInto(const std::vector<Tensor>& targets,
                               Receipt& receipt) {
  protocol::MessageFrame expected;
  bool plain = false;
  HadMemoryFor([&] {
    plain = PreparePlainReceive(targets, kShortReceiveBytes, expected);
  });
  if (!plain || engine().forked()) return false;
  const std::lock_guard lock(engine());
  const Time end = engine().SoloSpinEnd(session_.poller());
  int tries = 0;
  return Clock::now() < end && session_.TryReceive(expected, receipt, [&] {
    return ++tries % kTriesPerClockRead != 0 ||
           (!engine().contended() && Clock::now() < end);
  });
}

void PipeState::SubmitAsync(protocol::SendRequest& request) {
  if (!session_.costly_writes()) return session_.Submit(request);
  request.in_burst = Clock::now() - last_async_send_ < kBurstGap;
  session_.Submit(request);
  last_async_send_ = Clock::now();
}

void PipeState::Linger() {
  session_.Close(nullptr);
  if (session_.finished()) return;
  session_.loop().Guard([this] {
    linger_timer_ = session_.loop().After(options().linger, [this] {
      Abort(absl::DeadlineExceededError("the linger time is over"));
    });
  });
}

void PipeState::Close() {
  ended_before_context_ = !session_.connected();
  session_.Close(nullptr);
}

void PipeState::OnFinished() {
  linger_timer_.reset();
  context_->Remove(*this, ended_before_context_ ? absl::OkStatus()
                                                : session_.close_result());
}

}  // namespace tensorpipe_like::runtime
