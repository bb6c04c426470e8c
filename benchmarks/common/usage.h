#ifndef BENCHMARKS_COMMON_USAGE_H_
#define BENCHMARKS_COMMON_USAGE_H_

#include <sys/types.h>

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace programs {

// What a process has used and holds.
struct Usage {
  absl::Duration cpu_time;
  int64_t resident_bytes = 0;  // Shared pages count in full.
  int64_t descriptors = 0;
};

absl::StatusOr<Usage> UsageOf(pid_t process);

// Raises this process's soft limit to `count`, if it is lower.
absl::Status AllowDescriptors(int count);

}  // namespace programs

#endif  // BENCHMARKS_COMMON_USAGE_H_
