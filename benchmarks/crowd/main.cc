// What many pipes cost, through the public API and with default options.

#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "benchmarks/common/usage.h"
#include "examples/common/command_line.h"
#include "examples/common/peer_process.h"
#include "examples/common/timings.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

namespace tpl = tensorpipe_like;

constexpr char kIntroduction[] =
    R"(Usage: crowd [FLAGS]

Opens 1,000 pipes between two processes on this host, and measures at both ends
what they cost while idle: when new, and after each has carried 1 MiB both ways.
Then it times 512 connects at once, and connect-and-close cycles. It takes about
a minute, and fails if a mark is missed.
)";

constexpr int kIdlePipes = 1000;
constexpr int kConnectsAtOnce = 512;
constexpr int kCycles = 10'000;
constexpr size_t kMessageBytes = size_t{1} << 20;

constexpr double kCpuPercentMark = 1;
constexpr double kResidentKibMark = 256;
constexpr double kDescriptorsMark = 3;

// Rings are given back after 10 s of idling, at one of the heartbeats, which
// are 5 s apart.
constexpr absl::Duration kTrimTime = absl::Seconds(16);

void Echo(const std::shared_ptr<tpl::Pipe>& pipe) {
  pipe->AsyncReceive({}, [pipe](const absl::StatusOr<tpl::Message>& message) {
    if (!message.ok()) return;
    pipe->AsyncSend(*message);
    Echo(pipe);
  });
}

// Serves until the first pipe is closed, on which it tells its pid.
absl::Status Serve(const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       context.Listen(kLoopbackUrl));
  announce(listener.url());
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe first, listener.Accept());
  TPL_RETURN_IF_ERROR(first.Send({.metadata = std::to_string(getpid())}));
  std::stop_source stop;
  first.AsyncReceive({}, [stop](const auto&) mutable { stop.request_stop(); });
  while (true) {
    absl::StatusOr<tpl::Pipe> pipe =
        listener.Accept({.stop = stop.get_token()});
    if (stop.stop_requested()) return absl::OkStatus();
    TPL_RETURN_IF_ERROR(pipe.status());
    Echo(std::make_shared<tpl::Pipe>(*std::move(pipe)));
  }
}

class Client {
 public:
  Client(std::string url, absl::Duration duration)
      : url_(std::move(url)), duration_(duration) {}

  absl::Status Run() {
    TPL_ASSIGN_OR_RETURN(context_, tpl::Context::Create());
    TPL_ASSIGN_OR_RETURN(const tpl::Pipe first, context_.Connect(url_));
    TPL_ASSIGN_OR_RETURN(const tpl::Message greeting, first.Receive());
    TPL_ASSIGN_OR_RETURN(server_, ParseCount(greeting.metadata));
    TPL_RETURN_IF_ERROR(MeasureIdlePipes());
    TPL_RETURN_IF_ERROR(TimeConnects());
    TPL_RETURN_IF_ERROR(TimeCycles());
    return first.Close();
  }

  bool missed_a_mark() const { return missed_a_mark_; }

 private:
  using BothEnds = std::array<Usage, 2>;

  absl::StatusOr<BothEnds> Sample() const {
    TPL_ASSIGN_OR_RETURN(const Usage client, UsageOf(getpid()));
    TPL_ASSIGN_OR_RETURN(const Usage server, UsageOf(server_));
    return BothEnds{client, server};
  }

  absl::Status MeasureIdlePipes() {
    std::vector<char> bytes(kMessageBytes, 'x');
    const tpl::Message message = {
        .tensors = {
            {.view = tpl::TensorView::Bytes(bytes.data(), bytes.size())}}};
    TPL_ASSIGN_OR_RETURN(const BothEnds without_pipes, Sample());
    std::vector<tpl::Pipe> pipes(kIdlePipes);
    for (tpl::Pipe& pipe : pipes) {
      TPL_ASSIGN_OR_RETURN(pipe, context_.Connect(url_));
      if (const tpl::PipeInfo info = pipe.Describe(); info.transport != "shm") {
        return absl::UnavailableError("not on shm: " + info.ToString());
      }
    }
    TPL_RETURN_IF_ERROR(ReportIdling("new", without_pipes));

    for (const tpl::Pipe& pipe : pipes) {
      TPL_RETURN_IF_ERROR(pipe.Send(message));
      TPL_RETURN_IF_ERROR(pipe.ReceiveInto(message.tensors).status());
    }
    absl::SleepFor(kTrimTime);
    TPL_RETURN_IF_ERROR(ReportIdling("used", without_pipes));
    for (const tpl::Pipe& pipe : pipes) TPL_RETURN_IF_ERROR(pipe.Close());
    return absl::OkStatus();
  }

  absl::Status ReportIdling(const char* state, const BothEnds& without_pipes) {
    TPL_ASSIGN_OR_RETURN(const BothEnds before, Sample());
    absl::SleepFor(duration_);
    TPL_ASSIGN_OR_RETURN(const BothEnds after, Sample());
    const auto cpu_percent = [&](int end) {
      return 100 * absl::FDivDuration(
                       after[end].cpu_time - before[end].cpu_time, duration_);
    };
    const auto per_pipe = [&](int64_t Usage::*field, int end) {
      return static_cast<double>(after[end].*field -
                                 without_pipes[end].*field) /
             kIdlePipes;
    };
    absl::PrintF("%-28s %8s %8s %8s\n",
                 absl::StrFormat("%d %s pipes, idle", kIdlePipes, state),
                 "client", "server", "mark");
    PrintRow("% of a core, in all", cpu_percent(0), cpu_percent(1),
             kCpuPercentMark);
    PrintRow("KiB resident, each", per_pipe(&Usage::resident_bytes, 0) / 1024,
             per_pipe(&Usage::resident_bytes, 1) / 1024, kResidentKibMark);
    PrintRow("descriptors, each", per_pipe(&Usage::descriptors, 0),
             per_pipe(&Usage::descriptors, 1), kDescriptorsMark);
    return absl::OkStatus();
  }

  void PrintRow(const char* what, double client, double server, double mark) {
    const bool missed = client > mark || server > mark;
    missed_a_mark_ |= missed;
    absl::PrintF("  %-26s %8.2f %8.2f %8g%s\n", what, client, server, mark,
                 missed ? "  MISSED" : "");
    std::fflush(stdout);
  }

  absl::Status TimeConnects() const {
    std::vector<tpl::Pipe> pipes(kConnectsAtOnce);
    std::vector<tpl::Operation> connects;
    connects.reserve(pipes.size());
    const Stopwatch stopwatch;
    for (tpl::Pipe& pipe : pipes) {
      connects.push_back(context_.AsyncConnect(
          url_, {}, [&pipe](absl::StatusOr<tpl::Pipe> result) {
            if (result.ok()) pipe = *std::move(result);
          }));
    }
    absl::Status status;
    for (const tpl::Operation& each : connects) status.Update(each.Wait());
    TPL_RETURN_IF_ERROR(status);
    absl::PrintF("%d connects at once: %s\n", kConnectsAtOnce,
                 FormatTime(stopwatch.Elapsed()));
    for (const tpl::Pipe& pipe : pipes) TPL_RETURN_IF_ERROR(pipe.Close());
    return absl::OkStatus();
  }

  absl::Status TimeCycles() const {
    const Stopwatch stopwatch;
    for (int i = 0; i < kCycles; ++i) {
      TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe, context_.Connect(url_));
      TPL_RETURN_IF_ERROR(pipe.Close());
    }
    absl::PrintF("%d connect-and-close cycles: %.0f a second\n", kCycles,
                 kCycles / absl::ToDoubleSeconds(stopwatch.Elapsed()));
    return absl::OkStatus();
  }

  const std::string url_;
  const absl::Duration duration_;
  tpl::Context context_;
  pid_t server_ = 0;
  bool missed_a_mark_ = false;
};

absl::Status Run(const Operands& operands, absl::Duration duration) {
  TPL_RETURN_IF_ERROR(ExpectOperands(operands, {}));
  TPL_RETURN_IF_ERROR(AllowDescriptors(4 * kIdlePipes));
  TPL_ASSIGN_OR_RETURN(PeerProcess server, PeerProcess::Start(Serve));
  Client client(server.url(), duration);
  TPL_RETURN_IF_ERROR(server.Join(client.Run()));
  return client.missed_a_mark() ? absl::OutOfRangeError("a mark was missed")
                                : absl::OkStatus();
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  absl::Duration duration = absl::Seconds(20);
  programs::CommandLine command_line("crowd", programs::kIntroduction);
  command_line.AddValue("--duration SECONDS",
                        "How long to watch idle pipes. Default: 20, which is "
                        "four heartbeats.",
                        duration, programs::ParseSeconds);
  return command_line.Run(argc, argv, [&](const programs::Operands& operands) {
    return programs::Run(operands, duration);
  });
}
