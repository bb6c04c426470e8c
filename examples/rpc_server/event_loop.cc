#include "examples/rpc_server/event_loop.h"

#include <csignal>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

absl::Status FromUv(int result) {
  if (result >= 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("libuv: ", uv_strerror(result)));
}

template <typename Handle>
EventLoop& OwnerOf(Handle* handle) {
  return *static_cast<EventLoop*>(handle->loop->data);
}

}  // namespace

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Create(
    const tpl::Context& context) {
  auto loop = absl::WrapUnique(new EventLoop(context));
  TPL_RETURN_IF_ERROR(loop->Open());
  return loop;
}

absl::Status EventLoop::Open() {
  TPL_RETURN_IF_ERROR(FromUv(uv_loop_init(&loop_)));
  loop_.data = this;

  TPL_ASSIGN_OR_RETURN(const int fd, context_.PollFd());
  const auto on_readable = [](uv_poll_t* watcher, int result, int /*events*/) {
    OwnerOf(watcher).OnContextReady(result);
  };
  TPL_RETURN_IF_ERROR(FromUv(uv_poll_init(&loop_, &context_watcher_, fd)));
  TPL_RETURN_IF_ERROR(
      FromUv(uv_poll_start(&context_watcher_, UV_READABLE, on_readable)));

  const auto on_signal = [](uv_signal_t* watcher, int /*signal*/) {
    OwnerOf(watcher).Stop(absl::OkStatus());
  };
  constexpr std::array<int, 2> kSignals = {SIGINT, SIGTERM};
  for (size_t i = 0; i < kSignals.size(); ++i) {
    uv_signal_t* watcher = &signal_watchers_[i];
    TPL_RETURN_IF_ERROR(FromUv(uv_signal_init(&loop_, watcher)));
    TPL_RETURN_IF_ERROR(
        FromUv(uv_signal_start(watcher, on_signal, kSignals[i])));
  }
  return absl::OkStatus();
}

EventLoop::~EventLoop() {
  if (loop_.data == nullptr) return;
  const auto close_handle = [](uv_handle_t* handle, void* /*unused*/) {
    uv_close(handle, nullptr);
  };
  uv_walk(&loop_, close_handle, nullptr);
  // A handle is closed only once the loop has run, and a late Stop() ends one
  // run early.
  while (uv_run(&loop_, UV_RUN_DEFAULT) != 0) {
  }
  uv_loop_close(&loop_);
}

absl::Status EventLoop::Run() {
  uv_run(&loop_, UV_RUN_DEFAULT);
  return result_;
}

void EventLoop::Stop(const absl::Status& result) {
  result_.Update(result);
  uv_stop(&loop_);
}

void EventLoop::OnContextReady(int poll_result) {
  // The context's callbacks run inside Poll(), which does not wait.
  const absl::Status status =
      poll_result < 0 ? FromUv(poll_result) : context_.Poll().status();
  if (!status.ok()) Stop(status);
}

}  // namespace programs
