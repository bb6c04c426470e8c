// Each scenario forks, so this process must have no context when it begins.
#ifndef BENCHMARKS_LOAD_SCENARIOS_H_
#define BENCHMARKS_LOAD_SCENARIOS_H_

#include "absl/status/status.h"
#include "benchmarks/load/report.h"
#include "benchmarks/load/setting.h"

namespace programs {

absl::Status MeasureCallbacks(const Setting& setting, Report& report);
absl::Status MeasureAmongIdlePipes(const Setting& setting, Report& report);
absl::Status MeasureTail(const Setting& setting, Report& report);
absl::Status MeasureFairness(const Setting& setting, Report& report);
absl::Status MeasureBesideBulk(const Setting& setting, Report& report);
absl::Status MeasureOversubscribed(const Setting& setting, Report& report);
absl::Status MeasureOverlap(const Setting& setting, Report& report);
absl::Status MeasureLinearity(const Setting& setting, Report& report);

}  // namespace programs

#endif  // BENCHMARKS_LOAD_SCENARIOS_H_
