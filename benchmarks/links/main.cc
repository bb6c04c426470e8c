// Measures pipes on links that are long, or that limit each flow.
#include <fcntl.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/common/median.h"
#include "benchmarks/links/delay_relay.h"
#include "benchmarks/links/stream.h"
#include "examples/common/command_line.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/text.h"

namespace programs {
namespace {

constexpr char kIntroduction[] = R"(Usage: links delay|overhead|stripes [FLAGS]

Sends between two processes, prints each figure beside its mark, and fails if
one is missed. scripts/measure-links runs all three, on links that it makes.

  delay     1 MiB messages through a relay with a 10 ms round trip
  overhead  what the striped channel costs on a link where it does not help
  stripes   what it gains on a link that limits each flow
)";

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kFewestQueued = 200;

struct Settings {
  absl::Duration duration = absl::Seconds(2);
  size_t repeats = 3;
  std::string listen_url = kLoopbackUrl;
  std::string sink_namespace;
};

struct Case {
  Stream stream;
  std::optional<LongLink> link = {};
  Sink* sink = &PipeSink;
  Source* source = &PipeSource;
};

absl::Status EnterNamespace(const std::string& name) {
  if (name.empty()) return absl::OkStatus();
  const tensorpipe_like::UniqueFd fd(
      open(("/run/netns/" + name).c_str(), O_RDONLY | O_CLOEXEC));
  if (fd.valid() && setns(fd.get(), CLONE_NEWNET) == 0) return absl::OkStatus();
  return tensorpipe_like::ErrnoError(errno, "cannot enter " + name);
}

class LinkBench {
 public:
  explicit LinkBench(Settings settings) : settings_(std::move(settings)) {}

  absl::Status Delay() {
    for (const int gigabits : {1, 5}) {
      const LongLink link = {absl::Milliseconds(10), gigabits * 1e9 / 8};
      const Case blocking = {NewStream(kMiB), link};
      Case posting = blocking;
      posting.stream.posted = 16;
      // As many as the link carries in a turn.
      Case queuing = {blocking.stream, link, &PipeSink, &QueuedSource};
      queuing.stream.queued = std::max(
          kFewestQueued,
          static_cast<size_t>(absl::ToDoubleSeconds(settings_.duration) *
                              link.bytes_per_second) /
              kMiB);
      TPL_ASSIGN_OR_RETURN(
          const auto rates,
          Medians({{blocking.stream, link, &BareSink, &BareSource},
                   blocking,
                   posting,
                   queuing}));
      const std::string name = absl::StrFormat("%d Gbit/s, ", gigabits);
      Compare(name + "one receive at a time / bare", rates[1], rates[0], 0.8);
      Compare(name + "16 receives posted / bare", rates[2], rates[0], 0.8);
      Compare(name + "all sends queued / bare", rates[3], rates[0], 0.8);
    }
    const LongLink link = {absl::Milliseconds(10), 5e9 / 8};
    const Case granted = {NewStream(kMiB), link, &LatencySink, &LatencySource};
    Case fetched = granted;
    fetched.stream.options.limits.ahead_bytes = 0;
    TPL_ASSIGN_OR_RETURN(const auto times, Medians({granted, fetched}));
    Print("round trips saved by a posted receive",
          FormatTime(absl::Seconds(times[0])),
          FormatTime(absl::Seconds(times[1])),
          (times[1] - times[0]) / absl::ToDoubleSeconds(link.round_trip), 0.9);
    return verdict_;
  }

  absl::Status Overhead() {
    TPL_ASSIGN_OR_RETURN(
        const auto secret,
        tensorpipe_like::Credentials::FromSecret("nothing secret passes here"));
    for (const bool encrypted : {false, true}) {
      Case allowed = {NewStream(16 * kMiB)};
      if (encrypted) allowed.stream.options.credentials = secret;
      Case forbidden = allowed;
      forbidden.stream.paths.forbid = {"striped"};
      TPL_ASSIGN_OR_RETURN(const auto rates, Medians({allowed, forbidden}));
      Compare(encrypted ? "with TLS, defaults / basic" : "defaults / basic",
              rates[0], rates[1], 0.95);
    }
    return verdict_;
  }

  absl::Status Stripes() {
    Case four = {NewStream(16 * kMiB)};
    Case defaults = four;
    // Past the first turn that basic gets.
    defaults.stream.warm_up = absl::Seconds(1);
    four.stream.paths.require.emplace_back("striped");
    Case one = four;
    one.stream.options.stripes = 1;
    TPL_ASSIGN_OR_RETURN(const auto rates, Medians({four, defaults, one}));
    Compare("four stripes / one", rates[0], rates[2], 3.5);
    Compare("defaults / one stripe", rates[1], rates[2], 3.5);
    return verdict_;
  }

 private:
  Stream NewStream(size_t size) const {
    return {.size = size,
            .duration = settings_.duration,
            .paths = {.require = {"tcp"}},
            .listen_url = settings_.listen_url};
  }

  absl::StatusOr<double> Measure(const Case& each) const {
    TPL_ASSIGN_OR_RETURN(
        PeerProcess sink, PeerProcess::Start([&](const Announce& announce) {
          TPL_RETURN_IF_ERROR(EnterNamespace(settings_.sink_namespace));
          return each.sink(each.stream, announce);
        }));
    std::optional<PeerProcess> relay;
    if (each.link.has_value()) {
      TPL_ASSIGN_OR_RETURN(PeerProcess started,
                           PeerProcess::Start(std::bind_front(
                               &RelayOneConnection, *each.link, sink.url())));
      relay.emplace(std::move(started));
    }
    absl::StatusOr<double> figure =
        each.source(each.stream, relay.has_value() ? relay->url() : sink.url());
    TPL_RETURN_IF_ERROR(sink.Join(figure.status()));
    return figure;
  }

  // The cases take turns.
  absl::StatusOr<std::vector<double>> Medians(
      const std::vector<Case>& cases) const {
    std::vector<std::vector<double>> figures(cases.size());
    for (size_t turn = 0; turn < settings_.repeats * cases.size(); ++turn) {
      TPL_ASSIGN_OR_RETURN(figures[turn % cases.size()].emplace_back(),
                           Measure(cases[turn % cases.size()]));
    }
    std::vector<double> medians;
    medians.reserve(figures.size());
    for (const std::vector<double>& each : figures) {
      medians.push_back(MedianOf(each));
    }
    return medians;
  }

  void Compare(const std::string& name, double rate, double other_rate,
               double mark) {
    Print(name, FormatRate(rate), FormatRate(other_rate), rate / other_rate,
          mark);
  }

  void Print(const std::string& name, const std::string& first,
             const std::string& second, double figure, double mark) {
    absl::PrintF("%-42s %11s %11s %6.2f  mark %.2f%s\n", name, first, second,
                 figure, mark, figure < mark ? "  MISSED" : "");
    std::fflush(stdout);
    if (figure < mark) verdict_ = absl::AbortedError("a mark is missed");
  }

  const Settings settings_;
  absl::Status verdict_;
};

absl::Status RunLinkBench(const Settings& settings, const Operands& operands) {
  TPL_RETURN_IF_ERROR(ExpectOperands(operands, {"delay|overhead|stripes"}));
  if (operands[0] == "delay") return LinkBench(settings).Delay();
  if (operands[0] == "overhead") return LinkBench(settings).Overhead();
  if (operands[0] == "stripes") return LinkBench(settings).Stripes();
  return absl::InvalidArgumentError("there is no measurement called " +
                                    tensorpipe_like::Quote(operands[0]));
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  programs::Settings settings;
  const auto text = [](const std::string& value) {
    return absl::StatusOr<std::string>(value);
  };
  programs::CommandLine command_line("links", programs::kIntroduction);
  command_line.AddValue("--duration SECONDS", "Of each turn. Default: 2.",
                        settings.duration, programs::ParseSeconds);
  command_line.AddValue("--repeats N", "Turns for each figure. Default: 3.",
                        settings.repeats, programs::ParseCount);
  command_line.AddValue("--receiver-url URL",
                        "Where the receiver listens, without credentials.",
                        settings.listen_url, text);
  command_line.AddValue("--namespace NAME",
                        "The receiver's network namespace, from 'ip netns'.",
                        settings.sink_namespace, text);
  return command_line.Run(argc, argv, [&](const programs::Operands& operands) {
    return programs::RunLinkBench(settings, operands);
  });
}
