#include "tools/tpl/ceiling_table.h"

#include <cmath>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/common/units.h"
#include "tensorpipe_like/errors.h"

namespace programs {
namespace {

constexpr char kComparisonFormat[] =
    "  %-15s  %11s  %11s  %5s  %6s  %-7s  %s\n";

const char* VerdictOf(const Comparison& row) {
  if (!row.met.has_value()) return "-";
  return *row.met ? "met" : "missed";
}

void PrintComparison(const Comparison& row) {
  if (!row.status.ok()) {
    absl::PrintF("  %-15s  not measured: %s\n", row.name,
                 tpl::MessageOf(row.status));
    return;
  }
  std::string against = row.ceiling_name;
  if (row.tensors > 1) {
    absl::StrAppendFormat(&against, " (%d x %s, %s)", row.tensors,
                          FormatSize(row.bytes / row.tensors),
                          absl::StrJoin(row.figure.channels, " and "));
  }
  // The share is rounded down, so that a miss never shows as its target.
  absl::PrintF(
      kComparisonFormat, row.name, FormatRate(row.figure.bytes_per_second),
      FormatRate(row.ceiling.bytes_per_second),
      absl::StrFormat("%.0f%%", std::floor(100 * row.share())),
      absl::StrFormat("%.0f%%", 100 * row.target), VerdictOf(row), against);
}

}  // namespace

void PrintCeilingTable(const CeilingReport& report) {
  absl::PrintF("\nCeilings at %s, with both ends on %s\n",
               FormatSize(report.bytes), report.device);
  absl::PrintF("  The targets are set for an H100.\n");
  if (!report.no_verdict.empty()) {
    absl::PrintF("  No verdicts: %s.\n", report.no_verdict);
  }
  absl::PrintF("\n");
  absl::PrintF(kComparisonFormat, "path", "figure", "ceiling", "share",
               "target", "verdict", "against");
  for (const Comparison& row : report.comparisons) PrintComparison(row);
}

}  // namespace programs
