// Messages that grow tenfold, in tensors or in bytes.

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/load/scenarios.h"
#include "benchmarks/load/sink.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr int kLinearTurns = 5;
constexpr RoundLimits kLinearTurn = {.duration = absl::Milliseconds(30),
                                     .count = 50};

// Each is ten times the one before.
using Series = std::vector<PayloadShape>;

absl::StatusOr<absl::Duration> MedianSend(SinkClient& client) {
  Timings timings;
  const Stopwatch turn;
  do {
    TPL_ASSIGN_OR_RETURN(const absl::Duration time, client.TimeSend());
    timings.Add(time);
  } while (timings.count() < kLinearTurn.count &&
           turn.Elapsed() < kLinearTurn.duration);
  return timings.Median();
}

absl::Status CompareSteps(const Setting& setting, const Series& series,
                          const std::vector<PeerProcess>& sinks,
                          Report& report) {
  std::deque<SinkClient> clients;
  for (size_t i = 0; i < series.size(); ++i) {
    TPL_RETURN_IF_ERROR(
        clients.emplace_back(series[i]).Connect(setting, sinks[i].url()));
  }
  std::vector<Comparison> steps(series.size() - 1);
  for (int turn = 0; turn < setting.Turns(kLinearTurns); ++turn) {
    TPL_ASSIGN_OR_RETURN(absl::Duration smaller, MedianSend(clients[0]));
    for (size_t i = 1; i < series.size(); ++i) {
      TPL_ASSIGN_OR_RETURN(const absl::Duration time, MedianSend(clients[i]));
      steps[i - 1].AddTurn(time, std::exchange(smaller, time));
    }
  }
  for (size_t i = 1; i < series.size(); ++i) {
    report.Print(steps[i - 1].Ratio(
        absl::StrFormat("%d x %s (%s, from %s)", series[i].tensors,
                        FormatSize(series[i].tensor_bytes),
                        clients[i].channels(), clients[i - 1].channels()),
        Mark::AtMost(12)));
  }
  return absl::OkStatus();
}

absl::Status ReportSeries(const Setting& setting, const Series& series,
                          Report& report) {
  std::vector<PeerProcess> sinks;
  for (const PayloadShape& shape : series) {
    TPL_ASSIGN_OR_RETURN(PeerProcess sink, StartSink(shape));
    sinks.push_back(std::move(sink));
  }
  TPL_RETURN_IF_ERROR(CompareSteps(setting, series, sinks, report));
  for (PeerProcess& sink : sinks) {
    TPL_RETURN_IF_ERROR(sink.Join(absl::OkStatus()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureLinearity(const Setting& setting, Report& report) {
  const int few = setting.Scaled(1000, 500);
  for (const size_t bytes : {64, 4096}) {
    TPL_RETURN_IF_ERROR(ReportSeries(
        setting, {{few, bytes}, {10 * few, bytes}, {100 * few, bytes}},
        report));
  }
  const size_t past_the_cache = setting.Scaled(size_t{64} << 20, 512);
  return ReportSeries(setting, {{1, past_the_cache}, {1, 10 * past_the_cache}},
                      report);
}

}  // namespace programs
