// Blocking echoes with more busy processes than cores, beside bare sockets.

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/load/bare_echo.h"
#include "benchmarks/load/cores.h"
#include "benchmarks/load/echo.h"
#include "benchmarks/load/scenarios.h"
#include "benchmarks/load/team.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr int kCrowdedTurns = 5;
constexpr absl::Duration kCrowdedTurn = absl::Milliseconds(150);

struct Crowding {
  int pairs;
  size_t cores;
  bool with_hogs = false;  // One process on each core that never sleeps.
};

enum class Carrier { kPipe, kBareSocket };

// The mean round trip in seconds. It is counted from the common start, so that
// a pair that is kept off the cores shows.
template <typename Client>
absl::StatusOr<std::vector<double>> MeanRoundTrip(
    const Setting& setting, Client& client, const AwaitStart& await_start) {
  TPL_RETURN_IF_ERROR(client.Echo());
  TPL_ASSIGN_OR_RETURN(const Stopwatch stopwatch, await_start());
  const absl::Duration end = setting.Scaled(kCrowdedTurn, 10);
  for (double echoes = 1;; ++echoes) {
    TPL_RETURN_IF_ERROR(client.Echo());
    if (const absl::Duration now = stopwatch.Elapsed(); now >= end) {
      return std::vector{absl::ToDoubleSeconds(now) / echoes};
    }
  }
}

absl::StatusOr<std::vector<double>> RunPairClient(
    const Setting& setting, Carrier carrier, const std::string& url,
    const AwaitStart& await_start) {
  if (carrier == Carrier::kBareSocket) {
    BareEchoClient client;
    TPL_RETURN_IF_ERROR(client.Connect(url));
    return MeanRoundTrip(setting, client, await_start);
  }
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(tpl::Pipe pipe, setting.Connect(context, url));
  EchoClient client(std::move(pipe));
  return MeanRoundTrip(setting, client, await_start);
}

// Of the pairs' mean round trips.
struct PairTimes {
  absl::Duration mean;
  absl::Duration slowest;
};

absl::StatusOr<PairTimes> TimePairs(const Setting& setting, Carrier carrier,
                                    int pairs) {
  std::vector<PeerProcess> servers;
  for (int i = 0; i < pairs; ++i) {
    TPL_ASSIGN_OR_RETURN(PeerProcess server,
                         carrier == Carrier::kPipe
                             ? StartEchoServer({})
                             : PeerProcess::Start(ServeBareEchoes));
    servers.push_back(std::move(server));
  }
  const auto client = [&](int index, const AwaitStart& await_start) {
    return RunPairClient(setting, carrier, servers[index].url(), await_start);
  };
  TPL_ASSIGN_OR_RETURN(const std::vector<double> means, RunTeam(pairs, client));
  for (PeerProcess& server : servers) {
    TPL_RETURN_IF_ERROR(server.Join(absl::OkStatus()));
  }
  return PairTimes{
      .mean = absl::Seconds(std::reduce(means.begin(), means.end()) / pairs),
      .slowest = absl::Seconds(std::ranges::max(means))};
}

absl::StatusOr<std::vector<PeerProcess>> StartHogs(
    const std::vector<int>& cores) {
  std::vector<PeerProcess> hogs;
  for (const int core : cores) {
    const auto main = [core](const Announce& announce) -> absl::Status {
      TPL_RETURN_IF_ERROR(PinTo({core}));
      announce("ready");
      while (true) Compute(1'000'000);
    };
    TPL_ASSIGN_OR_RETURN(PeerProcess hog, PeerProcess::Start(main));
    hogs.push_back(std::move(hog));
  }
  return hogs;
}

// Leaves this thread pinned.
absl::Status ReportCrowding(const Setting& setting, const Crowding& crowding,
                            Report& report) {
  TPL_ASSIGN_OR_RETURN(const std::vector<int> cores,
                       AllowedCores(crowding.cores));
  TPL_RETURN_IF_ERROR(PinTo(cores));
  std::vector<PeerProcess> hogs;
  if (crowding.with_hogs) {
    TPL_ASSIGN_OR_RETURN(hogs, StartHogs(cores));
  }
  Comparison mean;
  Comparison slowest;
  for (int turn = 0; turn < setting.Turns(kCrowdedTurns); ++turn) {
    TPL_ASSIGN_OR_RETURN(const PairTimes pipes,
                         TimePairs(setting, Carrier::kPipe, crowding.pairs));
    TPL_ASSIGN_OR_RETURN(
        const PairTimes sockets,
        TimePairs(setting, Carrier::kBareSocket, crowding.pairs));
    mean.AddTurn(pipes.mean, sockets.mean);
    slowest.AddTurn(pipes.slowest, sockets.slowest);
  }
  const std::string who = absl::StrFormat(
      "%d processes on %d %s%s, ", 2 * crowding.pairs, cores.size(),
      hogs.empty() ? "" : "busy ", cores.size() == 1 ? "core" : "cores");
  report.Print(mean.Ratio(who + "mean", Mark::AtMost(2)));
  if (crowding.pairs > 1) report.Print(slowest.Ratio(who + "slowest pair", {}));
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureOversubscribed(const Setting& setting, Report& report) {
  TPL_ASSIGN_OR_RETURN(const std::vector<int> all_cores, AllowedCores());
  for (const Crowding& crowding :
       {Crowding{.pairs = 1, .cores = 1},
        Crowding{.pairs = setting.Scaled(8, 4), .cores = 2},
        Crowding{.pairs = 1, .cores = 2, .with_hogs = true}}) {
    absl::Status status = ReportCrowding(setting, crowding, report);
    status.Update(PinTo(all_cores));
    TPL_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

}  // namespace programs
