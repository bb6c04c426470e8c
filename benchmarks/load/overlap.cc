// How much of a large send is hidden behind what its caller does meanwhile.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "benchmarks/common/median.h"
#include "benchmarks/load/cores.h"
#include "benchmarks/load/scenarios.h"
#include "benchmarks/load/sink.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr int kOverlapTurns = 7;

// The work outlasts the send, so that all of the send can be hidden.
constexpr double kWorkPerSend = 1.5;

using Work = std::function<void()>;

absl::Duration TimeOf(const Work& work) {
  const Stopwatch stopwatch;
  work();
  return stopwatch.Elapsed();
}

// A fixed number of steps, which take about `length` on a free core.
Work ComputationOf(absl::Duration length) {
  constexpr int64_t kTrialSteps = 1'000'000;
  Timings trials;
  for (int i = 0; i < 3; ++i) trials.Add(TimeOf([] { Compute(kTrialSteps); }));
  const int64_t steps = kTrialSteps * length / trials.Median();
  return [steps] { Compute(steps); };
}

absl::Status ReportHiding(const Setting& setting, const std::string& what,
                          SinkClient& client, const Work& work,
                          std::optional<Mark> mark, Report& report) {
  Timings overlapped;
  Timings in_sequence;
  std::vector<double> percent_hidden;
  const int turns = setting.Turns(kOverlapTurns);
  int done_before_wait = 0;
  for (int turn = 0; turn < turns; ++turn) {
    const absl::Duration work_alone = TimeOf(work);
    TPL_ASSIGN_OR_RETURN(const absl::Duration send_alone, client.TimeSend());
    const auto meanwhile = [&](const tpl::Operation& send) {
      work();
      if (send.done()) ++done_before_wait;
    };
    TPL_ASSIGN_OR_RETURN(const absl::Duration both, client.TimeSend(meanwhile));
    overlapped.Add(both);
    in_sequence.Add(send_alone + work_alone);
    percent_hidden.push_back(
        100 * absl::FDivDuration(send_alone + work_alone - both, send_alone));
  }
  report.Print({what + ", send hidden", FormatTime(overlapped.Median()),
                FormatTime(in_sequence.Median()), MedianOf(percent_hidden), "%",
                mark});
  report.Print({what + ", done before Wait", "-", "-",
                100.0 * done_before_wait / turns, "%"});
  return absl::OkStatus();
}

absl::Status ReportOverlap(const Setting& setting, size_t bytes,
                           const std::string& url, Report& report) {
  SinkClient client({.tensor_bytes = bytes});
  TPL_RETURN_IF_ERROR(client.Connect(setting, url));
  Timings sends;
  for (int i = 0; i < 3; ++i) {
    TPL_ASSIGN_OR_RETURN(const absl::Duration time, client.TimeSend());
    sends.Add(time);
  }
  const absl::Duration length = kWorkPerSend * sends.Median();
  const std::string channels = client.channels();
  const std::string what =
      absl::StrFormat("%s (%s), ", FormatSize(bytes), channels);

  // Nothing can be hidden unless each busy thread has a core. By cma only the
  // receiver copies, and otherwise both ends do.
  TPL_ASSIGN_OR_RETURN(const std::vector<int> cores, AllowedCores());
  const size_t copying_threads = channels == "cma" ? 1 : 2;
  const Mark mark = Mark::AtLeast(80);
  TPL_RETURN_IF_ERROR(ReportHiding(
      setting, what + "sleeping", client, [length] { absl::SleepFor(length); },
      mark, report));
  return ReportHiding(
      setting, what + "computing", client, ComputationOf(length),
      cores.size() > copying_threads ? std::optional(mark) : std::nullopt,
      report);
}

}  // namespace

absl::Status MeasureOverlap(const Setting& setting, Report& report) {
  std::vector<size_t> sizes = {size_t{64} << 20};
  if (!setting.over_tcp) sizes.push_back(size_t{256} << 20);  // Goes by cma.
  for (const size_t size : sizes) {
    const size_t bytes = setting.Scaled(size, 256);
    TPL_ASSIGN_OR_RETURN(PeerProcess sink, StartSink({.tensor_bytes = bytes}));
    TPL_RETURN_IF_ERROR(
        sink.Join(ReportOverlap(setting, bytes, sink.url(), report)));
  }
  return absl::OkStatus();
}

}  // namespace programs
