// Sizes, times and counts, as people write and read them.
#ifndef EXAMPLES_COMMON_UNITS_H_
#define EXAMPLES_COMMON_UNITS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace programs {

// Each takes only values above zero, and gives kInvalidArgument otherwise.
absl::StatusOr<int> ParseCount(const std::string& text);
absl::StatusOr<absl::Duration> ParseSeconds(const std::string& text);
absl::StatusOr<size_t> ParseSize(const std::string& text);  // "8", "4K", "1MiB"
absl::StatusOr<std::vector<size_t>> ParseSizes(const std::string& text);

std::string FormatSize(uint64_t bytes);           // "64 KiB"
std::string FormatTime(absl::Duration duration);  // "1.25 us"
std::string FormatRate(double bytes_per_second);  // "9.60 GB/s"

double BytesPerSecond(uint64_t bytes, absl::Duration duration);

}  // namespace programs

#endif  // EXAMPLES_COMMON_UNITS_H_
