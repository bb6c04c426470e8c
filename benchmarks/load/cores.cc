#include "benchmarks/load/cores.h"

#include <atomic>
#include <cerrno>

#include "tensorpipe_like/errors.h"

namespace programs {

absl::StatusOr<std::vector<int>> AllowedCores(size_t limit) {
  cpu_set_t set = {};
  if (sched_getaffinity(0, sizeof set, &set) != 0) {
    return tensorpipe_like::ErrnoError(errno, "sched_getaffinity");
  }
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE && cores.size() < limit; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

absl::Status PinTo(const std::vector<int>& cores) {
  cpu_set_t set = {};
  for (const int core : cores) CPU_SET(core, &set);
  return sched_setaffinity(0, sizeof set, &set) == 0
             ? absl::OkStatus()
             : tensorpipe_like::ErrnoError(errno, "sched_setaffinity");
}

void Compute(int64_t steps) {
  // Kept, so that the compiler cannot drop the loop.
  static std::atomic<uint64_t> result = 1;
  uint64_t state = result;
  for (int64_t step = 0; step < steps; ++step) {
    state = (state ^ (state >> 29)) * 0x9e3779b97f4a7c15;
  }
  result = state;
}

}  // namespace programs
