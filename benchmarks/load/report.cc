#include "benchmarks/load/report.h"

#include <cstdio>
#include <utility>

#include "absl/strings/str_format.h"
#include "benchmarks/common/median.h"
#include "examples/common/units.h"

namespace programs {

void Comparison::AddTurn(absl::Duration subject, absl::Duration baseline) {
  subjects_.Add(subject);
  baselines_.Add(baseline);
  ratios_.push_back(absl::FDivDuration(subject, baseline));
}

Row Comparison::Ratio(std::string what, std::optional<Mark> mark) {
  return {.what = std::move(what),
          .subject = FormatTime(subjects_.Median()),
          .baseline = FormatTime(baselines_.Median()),
          .figure = MedianOf(ratios_),
          .unit = "x",
          .mark = mark};
}

void Report::PrintHeading(const std::string& title, const std::string& subject,
                          const std::string& baseline) {
  absl::PrintF("%-49s %10s %10s %9s %10s\n", title, subject, baseline, "figure",
               "mark");
  std::fflush(stdout);
}

void Report::Print(const Row& row) {
  std::string mark = "-";
  bool missed = false;
  if (row.mark.has_value()) {
    const auto [limit, is_ceiling] = *row.mark;
    mark = absl::StrFormat("%s %g", is_ceiling ? "<=" : ">=", limit);
    const bool met = is_ceiling ? row.figure <= limit : row.figure >= limit;
    missed = judges_ && !met;
  }
  if (missed) ++missed_marks_;
  absl::PrintF("  %-47s %10s %10s %9.2f %-2s %7s%s\n", row.what, row.subject,
               row.baseline, row.figure, row.unit, mark,
               missed ? "  MISSED" : "");
  std::fflush(stdout);
}

}  // namespace programs
