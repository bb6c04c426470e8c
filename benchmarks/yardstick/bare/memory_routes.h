#ifndef BENCHMARKS_YARDSTICK_BARE_MEMORY_ROUTES_H_
#define BENCHMARKS_YARDSTICK_BARE_MEMORY_ROUTES_H_

#include "absl/status/status.h"
#include "benchmarks/yardstick/workload_spec.h"

namespace programs {

// Each forks a server, runs the workload, and prints the figure.
absl::Status RunOverRing(const WorkloadSpec& spec);
absl::Status RunOverPulls(const WorkloadSpec& spec);

}  // namespace programs

#endif  // BENCHMARKS_YARDSTICK_BARE_MEMORY_ROUTES_H_
