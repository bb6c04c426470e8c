#ifndef BENCHMARKS_COMMON_MEDIAN_H_
#define BENCHMARKS_COMMON_MEDIAN_H_

#include <algorithm>
#include <vector>

namespace programs {

// There must be a value. Durations have Timings::Median().
inline double MedianOf(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace programs

#endif  // BENCHMARKS_COMMON_MEDIAN_H_
