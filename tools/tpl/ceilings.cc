#include "tools/tpl/ceilings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "examples/common/run_in_child.h"
#include "examples/common/units.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"
#include "tools/tpl/bare_copies.h"
#include "tools/tpl/bare_ring.h"
#include "tools/tpl/pipe_transfer.h"

namespace programs {
namespace {

constexpr size_t kTargetBytes = size_t{1} << 30;
constexpr size_t kSmallTensors = 2000;
constexpr size_t kSmallTensorBytes = size_t{16} << 10;

absl::StatusOr<Speed> SpeedInChild(
    const std::function<absl::StatusOr<Speed>()>& measure) {
  const auto job = [&]() -> absl::StatusOr<std::string> {
    TPL_ASSIGN_OR_RETURN(const Speed speed, measure());
    return absl::StrFormat("%.17g\n%s\n%s", speed.bytes_per_second,
                           speed.transport, absl::StrJoin(speed.channels, ","));
  };
  TPL_ASSIGN_OR_RETURN(const std::string text, RunInChild(job));
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  double rate = 0;
  if (lines.size() != 3 || !absl::SimpleAtod(lines[0], &rate)) {
    return absl::InternalError("a measurement gave " + tpl::Quote(text));
  }
  return Speed{rate, lines[1],
               absl::StrSplit(lines[2], ',', absl::SkipEmpty())};
}

absl::StatusOr<Speed> PipeSpeed(const CeilingOptions& options,
                                const Transfer& transfer) {
  return SpeedInChild(
      [&] { return MeasureTransfer(transfer, options.duration); });
}

// `measure` is MeasureBareRing or one of bare_copies.h.
absl::StatusOr<Speed> BareSpeed(const CeilingOptions& options,
                                decltype(MeasureBareRing) measure,
                                size_t size) {
  return SpeedInChild([&]() -> absl::StatusOr<Speed> {
    TPL_ASSIGN_OR_RETURN(const double rate,
                         measure(options.flags.device, size, options.duration));
    return Speed{rate};
  });
}

// Of several ceilings, the lowest counts.
absl::Status AddCeiling(Comparison& row, const std::string& name,
                        const absl::StatusOr<Speed>& speed) {
  if (!speed.ok()) return tpl::Annotate(speed.status(), name);
  if (!speed->transport.empty() && speed->transport != row.figure.transport) {
    return absl::FailedPreconditionError(absl::StrCat(
        name, " took ", speed->transport, ", not ", row.figure.transport));
  }
  if (row.ceiling_name.empty() ||
      speed->bytes_per_second < row.ceiling.bytes_per_second) {
    row.ceiling = *speed;
    row.ceiling_name = name;
  }
  return absl::OkStatus();
}

absl::Status AddDeviceCopy(const CeilingOptions& options, Comparison& row) {
  return AddCeiling(row, "device-to-device copy",
                    BareSpeed(options, MeasureDeviceCopy, row.bytes));
}

// The row's bytes, through the channel that it is named after.
Transfer TransferOf(const CeilingOptions& options, const Comparison& row) {
  return {
      .flags = options.flags, .channel = row.name, .tensor_bytes = row.bytes};
}

absl::Status CompareXth(const CeilingOptions& options, Comparison& row) {
  Transfer transfer = TransferOf(options, row);
  transfer.within_process = true;
  TPL_ASSIGN_OR_RETURN(row.figure, PipeSpeed(options, transfer));
  return AddDeviceCopy(options, row);
}

absl::Status CompareMapped(const CeilingOptions& options, Comparison& row) {
  Transfer transfer = TransferOf(options, row);
  transfer.shared_source = true;
  TPL_ASSIGN_OR_RETURN(row.figure, PipeSpeed(options, transfer));
  return AddDeviceCopy(options, row);
}

absl::Status CompareRing(const CeilingOptions& options, Comparison& row) {
  TPL_ASSIGN_OR_RETURN(row.figure,
                       PipeSpeed(options, TransferOf(options, row)));
  return AddCeiling(row, "bare ring",
                    BareSpeed(options, MeasureBareRing, row.bytes));
}

absl::Status CompareStaged(const CeilingOptions& options, Comparison& row) {
  Transfer transfer = TransferOf(options, row);
  TPL_ASSIGN_OR_RETURN(row.figure, PipeSpeed(options, transfer));
  transfer.flags.device = tpl::Device::Cpu();
  transfer.channel = "basic";
  TPL_RETURN_IF_ERROR(
      AddCeiling(row, "CPU path", PipeSpeed(options, transfer)));
  return AddCeiling(row, "pinned copy",
                    BareSpeed(options, MeasurePinnedCopy, row.bytes));
}

absl::Status CompareTranspose(const CeilingOptions& options, Comparison& row) {
  const size_t elements = options.bytes / sizeof(uint32_t);
  const size_t side =
      std::max<size_t>(static_cast<size_t>(std::sqrt(elements)), 2);
  row.bytes = side * side * sizeof(uint32_t);
  TPL_ASSIGN_OR_RETURN(row.figure, BareSpeed(options, MeasureTranspose, side));
  return AddDeviceCopy(options, row);
}

absl::Status CompareSmallTensors(const CeilingOptions& options,
                                 Comparison& row) {
  row.tensors =
      std::clamp<size_t>(options.bytes / kSmallTensorBytes, 2, kSmallTensors);
  row.bytes = row.tensors * kSmallTensorBytes;
  TPL_ASSIGN_OR_RETURN(row.figure,
                       PipeSpeed(options, {.flags = options.flags,
                                           .tensor_bytes = kSmallTensorBytes,
                                           .tensors = row.tensors}));
  TPL_RETURN_IF_ERROR(AddCeiling(
      row, "one flat tensor",
      PipeSpeed(options, {.flags = options.flags, .tensor_bytes = row.bytes})));
  if (row.figure.channels == row.ceiling.channels) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the data took ", absl::StrJoin(row.figure.channels, " and "),
      ", but one flat tensor takes ",
      absl::StrJoin(row.ceiling.channels, " and ")));
}

struct ComparisonPlan {
  const char* name;
  double target;
  absl::Status (*compare)(const CeilingOptions&, Comparison&);
};

constexpr auto kComparisonPlans = std::to_array<ComparisonPlan>({
    {"cuda_xth", 0.90, CompareXth},
    {"cuda_ipc_mapped", 0.90, CompareMapped},
    {"cuda_ipc", 0.80, CompareRing},
    {"cuda_staged", 0.85, CompareStaged},
    {"transpose", 0.80, CompareTranspose},
    {"small_tensors", 0.50, CompareSmallTensors},  // Twice the time.
});

}  // namespace

absl::StatusOr<CeilingReport> CompareWithCeilings(CeilingOptions options) {
  CeilingReport report;
  TPL_ASSIGN_OR_RETURN(report.device, DescribeInChild(options.flags.device));
  report.simulated = absl::StrContains(report.device, "Simulated");
  if (!options.bytes_were_given && !report.simulated) {
    options.bytes = kTargetBytes;
  }
  report.bytes = options.bytes;
  if (report.simulated) {
    report.no_verdict = "the device is simulated, so no figure here is a GPU's";
  } else if (report.bytes != kTargetBytes) {
    report.no_verdict = "the targets are for " + FormatSize(kTargetBytes);
  }

  for (const ComparisonPlan& plan : kComparisonPlans) {
    Comparison row = {
        .name = plan.name, .target = plan.target, .bytes = options.bytes};
    row.status = plan.compare(options, row);
    if (row.status.ok() && report.no_verdict.empty()) {
      row.met = row.share() >= row.target;
    }
    report.comparisons.push_back(std::move(row));
  }
  return report;
}

}  // namespace programs
