#include "examples/common/timings.h"

#include <algorithm>

#include "tensorpipe_like/status_macros.h"

namespace programs {

absl::Duration Timings::Quantile(double fraction) {
  const auto size = static_cast<double>(samples_.size());
  const auto rank = static_cast<ptrdiff_t>(std::min(fraction * size, size - 1));
  std::nth_element(samples_.begin(), samples_.begin() + rank, samples_.end());
  return samples_[rank];
}

absl::StatusOr<Timings> TimeRounds(const RoundLimits& limits,
                                   const std::function<absl::Status()>& round) {
  Timings timings;
  const Stopwatch overall;
  do {
    const Stopwatch stopwatch;
    TPL_RETURN_IF_ERROR(round());
    timings.Add(stopwatch.Elapsed());
  } while (timings.count() < limits.count &&
           overall.Elapsed() < limits.duration);
  return timings;
}

}  // namespace programs
