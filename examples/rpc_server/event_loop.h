#ifndef EXAMPLES_RPC_SERVER_EVENT_LOOP_H_
#define EXAMPLES_RPC_SERVER_EVENT_LOOP_H_

#include <uv.h>

#include <array>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorpipe_like/context.h"

namespace programs {

namespace tpl = tensorpipe_like;

// The program's own libuv loop, with a context as one of its sources of events.
// Any other loop embeds one in the same way: watch PollFd(), and call Poll().
class EventLoop {
 public:
  // `context` must use Progress::kManual, and outlive the loop.
  static absl::StatusOr<std::unique_ptr<EventLoop>> Create(
      const tpl::Context& context);

  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  // Runs until SIGINT or SIGTERM, which are a success, or until Stop().
  absl::Status Run();
  void Stop(const absl::Status& result);

 private:
  explicit EventLoop(const tpl::Context& context) : context_(context) {}

  absl::Status Open();
  void OnContextReady(int poll_result);

  const tpl::Context& context_;
  uv_loop_t loop_ = {};  // Its `data` is this object, once it is open.
  uv_poll_t context_watcher_ = {};
  std::array<uv_signal_t, 2> signal_watchers_ = {};
  absl::Status result_;
};

}  // namespace programs

#endif  // EXAMPLES_RPC_SERVER_EVENT_LOOP_H_
