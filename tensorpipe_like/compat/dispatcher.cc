#include "tensorpipe_like/compat/dispatcher.h"

#include <exception>

namespace tensorpipe_like::compat {

void Dispatcher::Flush() {
  std::unique_lock lock(mutex_);
  if (!running() || InCallback()) return;
  run_ended_.wait(lock,
                  [this, seen = runs_ended_] { return runs_ended_ != seen; });
}

void Dispatcher::RunDue(std::unique_lock<std::mutex> held) {
  const std::shared_ptr<Dispatcher> self = shared_from_this();
  std::unique_lock lock = std::move(held);  // So that it ends before `self`.
  runner_ = std::this_thread::get_id();
  std::exception_ptr thrown;
  for (run_length_ = 0; !due_.empty(); ++run_length_) {
    std::unique_ptr<Completion> completion = std::move(due_.front());
    due_.pop_front();
    lock.unlock();
    try {
      completion->Run();
    } catch (...) {
      if (thrown == nullptr) thrown = std::current_exception();
    }
    completion.reset();
    lock.lock();
  }
  runner_ = {};
  ++runs_ended_;
  run_ended_.notify_all();
  if (thrown != nullptr) std::rethrow_exception(thrown);
}

}  // namespace tensorpipe_like::compat
