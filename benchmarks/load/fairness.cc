// Many clients, each echoing flat out, on one callback-driven server context.

#include <algorithm>
#include <deque>
#include <future>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/load/echo.h"
#include "benchmarks/load/scenarios.h"
#include "benchmarks/load/team.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr int kClients = 64;
constexpr int kFairnessTurns = 3;
constexpr absl::Duration kFairnessTurn = absl::Milliseconds(400);

// How many echoes each of `count` pipes of one context got.
absl::StatusOr<std::vector<double>> CountEchoes(const Setting& setting,
                                                const std::string& url,
                                                int count,
                                                const AwaitStart& await_start) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  std::deque<EchoClient> clients;
  for (int i = 0; i < count; ++i) {
    TPL_ASSIGN_OR_RETURN(tpl::Pipe pipe, setting.Connect(context, url));
    clients.emplace_back(std::move(pipe));
  }
  TPL_ASSIGN_OR_RETURN(const Stopwatch stopwatch, await_start());
  const absl::Duration end = setting.Scaled(kFairnessTurn, 8);
  const absl::Duration all_started = end / 8;
  std::vector<double> served(count);
  std::vector<std::future<absl::Status>> results(count);
  for (int i = 0; i < count; ++i) {
    results[i] = clients[i].EchoFromCallbacks([&, i] {
      const absl::Duration now = stopwatch.Elapsed();
      if (now >= end) return false;
      if (now >= all_started) ++served[i];
      return true;
    });
  }
  absl::Status status;
  for (auto& result : results) status.Update(result.get());
  TPL_RETURN_IF_ERROR(status);
  return served;
}

// How evenly one turn's echoes were spread. All is zero if there were none.
struct Shares {
  explicit Shares(const std::vector<double>& served)
      : least(*std::min_element(served.begin(), served.end())),
        most(*std::max_element(served.begin(), served.end())) {
    const auto count = static_cast<double>(served.size());
    mean = std::reduce(served.begin(), served.end()) / count;
    if (mean == 0) return;
    least_of_mean = least / mean;
    most_of_mean = most / mean;
    jain_index =
        count * mean * mean /
        std::inner_product(served.begin(), served.end(), served.begin(), 0.0);
  }

  double least;
  double most;
  double mean = 0;
  double least_of_mean = 0;
  double most_of_mean = 0;
  double jain_index = 0;
};

absl::Status ReportShares(const Setting& setting, int processes, int pipes_each,
                          Report& report) {
  std::vector<Shares> turns;
  for (int turn = 0; turn < setting.Turns(kFairnessTurns); ++turn) {
    TPL_ASSIGN_OR_RETURN(PeerProcess server,
                         StartEchoServer({.form = Form::kCallbacks,
                                          .pipes = processes * pipes_each}));
    const absl::StatusOr<std::vector<double>> served =
        RunTeam(processes, [&](int /*index*/, const AwaitStart& await_start) {
          return CountEchoes(setting, server.url(), pipes_each, await_start);
        });
    TPL_RETURN_IF_ERROR(server.Join(served.status()));
    turns.emplace_back(*served);
  }
  std::ranges::sort(turns, {}, &Shares::least_of_mean);
  const Shares& middle = turns[turns.size() / 2];
  const std::string who =
      absl::StrFormat("%d x %d pipes, ", processes, pipes_each);
  const auto whole = [](double count) {
    return absl::StrFormat("%.0f", count);
  };
  report.Print({who + "least served", whole(middle.least), whole(middle.mean),
                middle.least_of_mean, "x", Mark::AtLeast(0.5)});
  report.Print({who + "most served", whole(middle.most), whole(middle.mean),
                middle.most_of_mean, "x"});
  report.Print({who + "Jain's index", "-", "-", middle.jain_index, "",
                Mark::AtLeast(0.9)});
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureFairness(const Setting& setting, Report& report) {
  const int clients = setting.Scaled(kClients, 8);
  // One process leaves the server a core. With several, the scheduler takes
  // part, as it does for real clients on one host.
  for (const int processes : {1, setting.Scaled(8, 4)}) {
    TPL_RETURN_IF_ERROR(
        ReportShares(setting, processes, clients / processes, report));
  }
  return absl::OkStatus();
}

}  // namespace programs
