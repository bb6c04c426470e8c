#include "tensorpipe_like/operation.h"

#include "tensorpipe_like/runtime/call.h"

namespace tensorpipe_like {

void Operation::Cancel() const {
  if (state_ != nullptr) state_->Cancel();
}

absl::Status Operation::Wait() const {
  if (state_ != nullptr) return state_->Wait();
  return absl::FailedPreconditionError(
      "this operation is empty, or was started on a handle that is empty or "
      "was "
      "inherited through fork()");
}

bool Operation::WaitFor(absl::Duration timeout) const {
  return state_ == nullptr || state_->WaitFor(timeout);
}

bool Operation::done() const { return state_ == nullptr || state_->done(); }

}  // namespace tensorpipe_like
