#ifndef EXAMPLES_COMMON_TIMINGS_H_
#define EXAMPLES_COMMON_TIMINGS_H_

#include <chrono>
#include <cstddef>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace programs {

// Time since its making, on a clock that is never set.
class Stopwatch {
 public:
  absl::Duration Elapsed() const {
    return absl::FromChrono(Clock::now() - start_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

// Samples of how long something took.
class Timings {
 public:
  void Add(absl::Duration sample) { samples_.push_back(sample); }
  size_t count() const { return samples_.size(); }

  // The least sample for 0, and the greatest for 1. There must be one.
  absl::Duration Quantile(double fraction);
  absl::Duration Median() { return Quantile(0.5); }

 private:
  std::vector<absl::Duration> samples_;
};

// Whichever is reached first ends the rounds.
struct RoundLimits {
  absl::Duration duration = absl::InfiniteDuration();
  size_t count = 10'000'000;  // Bounds the memory of the samples.
};

// Runs `round` at least once, and times each run.
absl::StatusOr<Timings> TimeRounds(const RoundLimits& limits,
                                   const std::function<absl::Status()>& round);

}  // namespace programs

#endif  // EXAMPLES_COMMON_TIMINGS_H_
