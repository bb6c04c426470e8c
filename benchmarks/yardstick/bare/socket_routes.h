#ifndef BENCHMARKS_YARDSTICK_BARE_SOCKET_ROUTES_H_
#define BENCHMARKS_YARDSTICK_BARE_SOCKET_ROUTES_H_

#include "absl/status/status.h"
#include "benchmarks/yardstick/workload_spec.h"

namespace programs {

enum class Waiting { kSpin, kSleep };

// Forks a server, runs the workload over one loopback TCP socket, and prints
// the figure.
absl::Status RunOverSocket(const WorkloadSpec& spec, Waiting waiting);

}  // namespace programs

#endif  // BENCHMARKS_YARDSTICK_BARE_SOCKET_ROUTES_H_
