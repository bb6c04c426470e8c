#include "tests/cuda/sim/engine.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <utility>

namespace tensorpipe_like::sim {
namespace {

using SteadyClock = std::chrono::steady_clock;

// Long enough for a caller that does not wait to get there first.
constexpr int kMinDelayMicroseconds = 20;
constexpr int kMaxDelayMicroseconds = 200;

bool AllReached(const std::vector<Position>& positions) {
  return std::all_of(positions.begin(), positions.end(),
                     [](const Position& at) { return at.Reached(); });
}

}  // namespace

bool Position::Reached() const {
  return queue == nullptr || queue->completed >= count;
}

void Engine::Submit(const std::shared_ptr<Queue>& queue, Work work) {
  if (threads_.empty()) StartThreads();
  std::uniform_int_distribution<int> delay(kMinDelayMicroseconds,
                                           kMaxDelayMicroseconds);
  work.due = SteadyClock::now() + std::chrono::microseconds(delay(random_));
  queue->work.push_back(std::move(work));
  ++queue->submitted;
  if (queue->work.size() == 1) {
    busy_.push_back(queue);
    WakeWorkers();
  }
}

void Engine::Await(const Position& position) {
  progress_.wait(mutex_, [&] { return position.Reached(); });
}

void Engine::AwaitHeldCopy() {
  progress_.wait(mutex_, [this] {
    return holds_copies_ &&
           std::any_of(busy_.begin(), busy_.end(), [](const auto& queue) {
             return queue->work.front().kind == Work::Kind::kCopy;
           });
  });
}

void Engine::HoldCopies(bool hold) {
  holds_copies_ = hold;
  WakeWorkers();
}

void Engine::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  device_wake_.notify_one();
  host_wake_.notify_one();
  for (std::thread& thread : threads_) thread.join();
}

void Engine::StartThreads() {
  // The program's signals are not for these threads.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  threads_.emplace_back([this] { Serve(Worker::kDevice); });
  threads_.emplace_back([this] { Serve(Worker::kHost); });
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void Engine::Serve(Worker worker) {
  std::condition_variable_any& wake =
      worker == Worker::kDevice ? device_wake_ : host_wake_;
  const std::lock_guard lock(mutex_);
  while (!stopping_) {
    const SteadyClock::time_point now = SteadyClock::now();
    SteadyClock::time_point next_due = SteadyClock::time_point::max();
    std::shared_ptr<Queue> chosen;
    unsigned candidates = 0;
    for (const std::shared_ptr<Queue>& queue : busy_) {
      if (!CanStart(*queue, worker)) continue;
      const SteadyClock::time_point due = queue->work.front().due;
      next_due = std::min(next_due, due);
      if (due <= now && random_() % ++candidates == 0) chosen = queue;
    }
    if (chosen != nullptr) {
      RunFront(chosen);
    } else if (next_due == SteadyClock::time_point::max()) {
      wake.wait(mutex_);
    } else {
      wake.wait_until(mutex_, next_due);
    }
  }
}

bool Engine::CanStart(const Queue& queue, Worker worker) const {
  const Work& work = queue.work.front();
  if (work.kind == Work::Kind::kCopy && holds_copies_) return false;
  const bool for_host = work.kind == Work::Kind::kHostFunction;
  return for_host == (worker == Worker::kHost) && AllReached(work.after);
}

void Engine::RunFront(const std::shared_ptr<Queue>& queue) {
  // The work stays at the front meanwhile, which keeps its queue in order.
  std::function<void()> run = std::exchange(queue->work.front().run, nullptr);
  if (run && !queue->drops_work) {
    mutex_.unlock();
    run();
    run = nullptr;
    mutex_.lock();
  }
  queue->work.pop_front();
  ++queue->completed;
  if (queue->work.empty()) std::erase(busy_, queue);
  WakeWorkers();
}

void Engine::WakeWorkers() {
  for (const std::shared_ptr<Queue>& queue : busy_) {
    if (CanStart(*queue, Worker::kDevice)) device_wake_.notify_one();
    if (CanStart(*queue, Worker::kHost)) host_wake_.notify_one();
  }
  progress_.notify_all();
}

}  // namespace tensorpipe_like::sim
