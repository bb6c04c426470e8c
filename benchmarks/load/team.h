#ifndef BENCHMARKS_LOAD_TEAM_H_
#define BENCHMARKS_LOAD_TEAM_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "examples/common/timings.h"

namespace programs {

// Waits until every member is ready, and gives the time since then.
using AwaitStart = std::function<absl::StatusOr<Stopwatch>()>;

// Gets ready, calls `await_start` once, works, and gives its figures.
using TeamMember = std::function<absl::StatusOr<std::vector<double>>(
    int index, const AwaitStart& await_start)>;

// Runs `size` processes at once, and gives all their figures, in any order.
// There may be 512 of those at most.
absl::StatusOr<std::vector<double>> RunTeam(int size, const TeamMember& member);

}  // namespace programs

#endif  // BENCHMARKS_LOAD_TEAM_H_
