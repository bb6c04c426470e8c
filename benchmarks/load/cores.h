#ifndef BENCHMARKS_LOAD_CORES_H_
#define BENCHMARKS_LOAD_CORES_H_

#include <sched.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace programs {

// Up to `limit` of the cores that this thread may run on.
absl::StatusOr<std::vector<int>> AllowedCores(size_t limit = CPU_SETSIZE);

// Confines this thread, and the threads and processes that it starts later.
absl::Status PinTo(const std::vector<int>& cores);

// Keeps a core busy for a fixed amount of work, without touching memory.
void Compute(int64_t steps);

}  // namespace programs

#endif  // BENCHMARKS_LOAD_CORES_H_
