#include "tensorpipe_like/runtime/loop.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include "tensorpipe_like/runtime/thread.h"
#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::runtime {
namespace {

using std::chrono::microseconds;

// While spinning, the system call for descriptors and timers is made this
// often.
constexpr microseconds kIoInterval(20);

// Reading the clock takes as long as a step that finds nothing.
constexpr int kStepsPerClockRead = 8;

// Nothing signals a fence, so it is polled: without a pause for about the time
// of a chunk's copy, and then between naps that grow with the wait.
constexpr microseconds kFenceSpin(500);
constexpr microseconds kShortestNap(50);
constexpr microseconds kLongestNap(2000);

class JobWatch final : public Watch {
 public:
  explicit JobWatch(std::shared_ptr<WorkerPool::Job> job)
      : job_(std::move(job)) {}
  ~JobWatch() override { job_->callback = nullptr; }

 private:
  std::shared_ptr<WorkerPool::Job> job_;
};

template <typename Slot>
void Forget(std::vector<Slot*>& slots, Slot* slot) {
  std::replace(slots.begin(), slots.end(), slot, static_cast<Slot*>(nullptr));
}

}  // namespace

class Loop::PollerSlot final : public PollerWatch {
 public:
  PollerSlot(Loop& loop, Poller& watched) : poller(watched), loop_(loop) {}
  ~PollerSlot() override {
    if (awake) Forget(loop_.awake_, this);
  }

  void Wake() override {
    owes_poll = true;
    // A caller has just asked for something, and is likely to wait for it.
    restart_spin |= !loop_.stepping_;
    loop_.NoteWork();
    if (!std::exchange(awake, true)) loop_.awake_.push_back(this);
  }

  // Says whether it now rests.
  bool TryRest() {
    if (!owes_poll && poller.Rest() && !owes_poll) awake = false;
    return !awake;
  }

  Poller& poller;
  Time spin_end;
  bool awake = false;
  bool owes_poll = false;
  bool restart_spin = false;

 private:
  Loop& loop_;
};

class Loop::FenceSlot final : public Watch {
 public:
  explicit FenceSlot(Loop& loop) : loop_(loop) {
    loop_.fences_.push_back(this);
  }
  ~FenceSlot() override { Forget(loop_.fences_, this); }

  std::shared_ptr<Fence> fence;
  absl::AnyInvocable<void(absl::Status)> callback;

 private:
  Loop& loop_;
};

Loop::Loop(const ContextOptions& options)
    : name_(options.name),
      spin_(ToClock(options.spin)),
      log_level_(options.log_level),
      log_sink_(options.log_sink) {}

absl::Status Loop::Open() {
  TPL_ASSIGN_OR_RETURN(io_, IoLoop::Create());
  TPL_ASSIGN_OR_RETURN(workers_, WorkerPool::Create());
  TPL_ASSIGN_OR_RETURN(workers_watch_,
                       WatchFd(workers_->fd(), [this] { DeliverJobs(); }));
  return absl::OkStatus();
}

std::shared_ptr<WorkerPool> Loop::Close() {
  workers_watch_.reset();
  io_.reset();
  needs_step_ = false;
  return std::move(workers_);
}

bool Loop::Step() {
  stepping_ = true;
  needs_step_ = false;
  if (steps_on_old_time_-- == 0) {
    now_ = Clock::now();
    steps_on_old_time_ = kStepsPerClockRead - 1;
  }
  const bool does_io = now_ >= next_io_ || io_->changed();
  if (does_io) {
    io_->Run();
    next_io_ = now_ + kIoInterval;
  }
  bool worked = !fences_.empty() && CheckFences();
  worked |= RunPollers();
  if (does_io) io_->FireTimers();
  if (worked) ExpectDelay();
  stepping_ = false;
  return worked;
}

bool Loop::RunPollers() {
  bool any_worked = false;
  // NOLINTNEXTLINE(modernize-loop-convert): a poller may wake others.
  for (size_t i = 0; i < awake_.size(); ++i) {
    PollerSlot* const slot = awake_[i];
    if (slot == nullptr) continue;
    slot->owes_poll = false;
    const bool worked = slot->poller.Poll();
    any_worked |= worked;
    if (awake_[i] == nullptr) continue;
    if (worked) {
      // The spin starts at the next step, since the work may have been long.
      slot->owes_poll = slot->restart_spin = true;
    } else if (std::exchange(slot->restart_spin, false)) {
      slot->spin_end = now_ + spin_;
    } else if (now_ >= slot->spin_end && slot->TryRest()) {
      awake_[i] = nullptr;
    }
  }
  std::erase(awake_, nullptr);
  return any_worked;
}

bool Loop::CheckFences() {
  bool any_reached = false;
  const size_t count = fences_.size();
  for (size_t i = 0; i < count; ++i) {
    FenceSlot* const slot = fences_[i];
    if (slot == nullptr) continue;
    const absl::StatusOr<bool> reached = slot->fence->Reached();
    if (reached.ok() && !*reached) continue;
    any_reached = true;
    last_fence_news_ = now_;
    fences_[i] = nullptr;
    std::exchange(slot->callback, nullptr)(reached.status());
  }
  std::erase(fences_, nullptr);
  return any_reached;
}

bool Loop::busy() const {
  return !awake_.empty() || io_->changed() ||
         (!fences_.empty() && now_ < last_fence_news_ + kFenceSpin);
}

Time Loop::LendTo(const PollerWatch* poller) {
  if (awake_.size() != 1 || awake_[0] == nullptr || awake_[0] != poller ||
      !fences_.empty() || needs_step_)
    return {};
  awake_[0]->owes_poll = awake_[0]->restart_spin = true;
  return next_io_;
}

bool Loop::RestNow() {
  std::erase_if(awake_, [](PollerSlot* slot) {
    return slot == nullptr || slot->TryRest();
  });
  return awake_.empty() && !io_->changed();
}

Time Loop::NextDeadline() {
  const Time timer = io_->NextTimer();
  if (fences_.empty()) return timer;
  const Clock::duration nap = std::clamp<Clock::duration>(
      (now_ - last_fence_news_) / 8, kShortestNap, kLongestNap);
  return std::min(timer, now_ + nap);
}

absl::StatusOr<std::unique_ptr<FdWatch>> Loop::WatchFd(
    int fd, absl::AnyInvocable<void()> callback) {
  NoteWork();
  return io_->WatchFd(fd, std::move(callback));
}

std::unique_ptr<PollerWatch> Loop::AddPoller(Poller& poller) {
  auto slot = std::make_unique<PollerSlot>(*this, poller);
  slot->Wake();
  return slot;
}

std::unique_ptr<Watch> Loop::After(absl::Duration delay,
                                   absl::AnyInvocable<void()> callback) {
  NoteWork();
  return io_->After(delay, std::move(callback));
}

std::unique_ptr<Watch> Loop::WhenReached(
    std::shared_ptr<Fence> fence,
    absl::AnyInvocable<void(absl::Status)> callback) {
  NoteWork();
  last_fence_news_ = Clock::now();
  auto slot = std::make_unique<FenceSlot>(*this);
  slot->fence = std::move(fence);
  slot->callback = std::move(callback);
  return slot;
}

std::unique_ptr<Watch> Loop::OffloadErased(
    absl::AnyInvocable<std::shared_ptr<void>()> work,
    absl::AnyInvocable<void(WorkerPool::Result)> callback) {
  auto job = std::make_shared<WorkerPool::Job>();
  job->work = std::move(work);
  job->callback = std::move(callback);
  workers_->Submit(job);
  return std::make_unique<JobWatch>(std::move(job));
}

void Loop::Dispose(std::shared_ptr<void> object) {
  if (object == nullptr) return;
  // The pool destroys a job's work, and so what it holds.
  OffloadErased(
      [object = std::move(object)] { return std::shared_ptr<void>(); },
      nullptr);
}

void Loop::DeliverJobs() {
  for (const auto& job : workers_->TakeDone()) {
    if (job->callback) {
      std::exchange(job->callback, nullptr)(std::move(job->result));
    } else if (job->result.ok()) {
      Dispose(*std::move(job->result));
    }
  }
}

void Loop::Log(LogLevel level, std::string_view line) {
  if (level < log_level_) return;
  if (log_sink_) {
    CatchExceptions([&] { log_sink_(level, line); }).IgnoreError();
    return;
  }
  constexpr std::array kLevelNames = {"debug", "info", "warning"};
  std::fprintf(stderr, "tensorpipe_like [%s] %s: %s\n", name_.c_str(),
               kLevelNames[static_cast<size_t>(level)],
               std::string(line).c_str());
}

}  // namespace tensorpipe_like::runtime
