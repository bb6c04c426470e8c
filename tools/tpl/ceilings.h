#ifndef TOOLS_TPL_CEILINGS_H_
#define TOOLS_TPL_CEILINGS_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "examples/common/pipe_flags.h"
#include "tools/tpl/reports.h"

namespace programs {

struct CeilingOptions {
  PipeFlags flags;  // Both ends are on its `device`.
  size_t bytes = 0;
  bool bytes_were_given = false;  // If not, a GPU gets the targets' size.
  absl::Duration duration;        // Of each measurement.
};

// Measures each CUDA path and its ceiling. One that does not work gets a row
// with the reason. All of it runs in children: see RunInChild().
absl::StatusOr<CeilingReport> CompareWithCeilings(CeilingOptions options);

}  // namespace programs

#endif  // TOOLS_TPL_CEILINGS_H_
