#include "tensorpipe_like/listener.h"

#include <mutex>
#include <utility>

#include "tensorpipe_like/runtime/async.h"
#include "tensorpipe_like/runtime/listener_state.h"

namespace tensorpipe_like {

Listener& Listener::operator=(Listener&& other) noexcept {
  Listener replaced(std::move(other));
  state_.swap(replaced.state_);
  return *this;
}

Listener::~Listener() { Close(); }

std::string Listener::url() const {
  return state_ == nullptr ? "" : state_->url();
}

std::vector<std::string> Listener::urls() const {
  return state_ == nullptr ? std::vector<std::string>() : state_->urls();
}

absl::StatusOr<Pipe> Listener::Accept(const AcceptOptions& options) const {
  return runtime::RunCall<runtime::AcceptCall>(state_,
                                               runtime::Patience(options));
}

Operation Listener::AsyncAccept(const AcceptOptions& options,
                                Callback<absl::StatusOr<Pipe>> callback) const {
  return runtime::LaunchCall<runtime::AcceptCall>(
      state_, runtime::Patience(options), std::move(callback));
}

void Listener::Close() const {
  if (state_ == nullptr || state_->engine().forked()) return;
  const std::lock_guard lock(state_->engine());
  state_->StopConnecting();
}

}  // namespace tensorpipe_like
