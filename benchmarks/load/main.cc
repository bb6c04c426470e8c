// How the library holds up under load, through the public API and with default
// options.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "benchmarks/load/scenarios.h"
#include "examples/common/command_line.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr char kIntroduction[] =
    R"(Usage: load [FLAGS] [SCENARIO...]

Runs the scenarios, or all of them, between processes on this host: by the
same-host path and then over TCP. Each figure is the median of several turns,
beside a baseline from the same turns. An echo is a round trip of 8 bytes. All
take over a minute and 2 GiB of memory. It fails if a mark is missed.

Scenarios:
  callbacks       an echo with both ends in callbacks, and a blocking one
  idle            an echo among 1,000 idle pipes, and on a lone pipe
  tail            the 99th percentile of an echo, and its median
  fairness        64 clients of one server, in one process and in eight
  bulk            what a stream on another pipe adds to an echo
  oversubscribed  echoes with too few cores, and the same on bare sockets
  overlap         a large send while its caller sleeps or computes
  linear          ten times the tensors, and ten times the bytes
)";

struct Scenario {
  const char* name;
  const char* subject;  // The headings of its columns.
  const char* baseline;
  absl::Status (*measure)(const Setting& setting, Report& report);
};

constexpr auto kScenarios = std::to_array<Scenario>({
    {"callbacks", "callbacks", "blocking", MeasureCallbacks},
    {"idle", "among them", "alone", MeasureAmongIdlePipes},
    {"tail", "p99", "median", MeasureTail},
    {"fairness", "echoes", "mean", MeasureFairness},
    {"bulk", "beside it", "alone", MeasureBesideBulk},
    {"oversubscribed", "pipe", "socket", MeasureOversubscribed},
    {"overlap", "together", "in turn", MeasureOverlap},
    {"linear", "this", "a tenth", MeasureLinearity},
});

// Timeouts on the calls would add to what is measured, so an alarm ends a hang.
// The peers die with this process.
constexpr unsigned kScenarioSeconds = 100;

void GiveUp(int /*signal*/) {
  constexpr std::string_view kMessage = "load: a scenario did not finish\n";
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::_Exit(kExitFailure);
}

absl::StatusOr<std::vector<Scenario>> ParseScenarios(const Operands& names) {
  if (names.empty()) return std::vector(kScenarios.begin(), kScenarios.end());
  std::vector<Scenario> scenarios;
  for (const std::string& name : names) {
    const auto* const found =
        std::find_if(kScenarios.begin(), kScenarios.end(),
                     [&](const Scenario& each) { return name == each.name; });
    if (found == kScenarios.end()) {
      return absl::InvalidArgumentError("there is no scenario " + name);
    }
    scenarios.push_back(*found);
  }
  return scenarios;
}

using Routes = std::vector<std::string>;

absl::StatusOr<Routes> ParseRoute(const std::string& route) {
  if (route == "local" || route == "tcp") return Routes{route};
  return absl::InvalidArgumentError("must be local or tcp");
}

absl::Status Run(const Operands& operands, const Routes& routes, bool quick) {
  TPL_ASSIGN_OR_RETURN(const std::vector<Scenario> scenarios,
                       ParseScenarios(operands));
  std::signal(SIGALRM, GiveUp);
  Report report(/*judges=*/!quick);
  for (const Scenario& scenario : scenarios) {
    for (const std::string& route : routes) {
      alarm(kScenarioSeconds);
      Report::PrintHeading(absl::StrCat(scenario.name, ", ", route),
                           scenario.subject, scenario.baseline);
      TPL_RETURN_IF_ERROR(scenario.measure(
          {.over_tcp = route == "tcp", .quick = quick}, report));
    }
  }
  if (report.missed_marks() == 0) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat("marks missed: ", report.missed_marks()));
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  programs::Routes routes = {"local", "tcp"};
  bool quick = false;
  programs::CommandLine command_line("load", programs::kIntroduction);
  command_line.AddValue("--route ROUTE", "only local, or only tcp", routes,
                        programs::ParseRoute);
  command_line.AddSwitch("--quick", "run at a tiny scale, and judge no marks",
                         quick);
  return command_line.Run(argc, argv, [&](const programs::Operands& operands) {
    return programs::Run(operands, routes, quick);
  });
}
