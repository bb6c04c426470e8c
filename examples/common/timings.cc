#include "examples/common/timings.h"

#include <algorithm>

namespace programs {

absl::Duration Timings::Quantile(double fraction) {
  const auto size = static_cast<double>(samples_.size());
  const auto rank = static_cast<ptrdiff_t>(std::min(fraction * size, size - 1));
  std::nth_element(samples_.begin(), samples_.begin() + rank, samples_.end());
  return samples_[rank];
}

}  // namespace programs
