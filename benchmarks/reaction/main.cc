// Holds the library's reaction to faults and cancellations against its marks.

#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "benchmarks/reaction/trials.h"
#include "examples/common/command_line.h"
#include "examples/common/run_in_child.h"
#include "examples/common/timings.h"
#include "examples/common/units.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/options.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace programs {
namespace {

constexpr char kIntroduction[] =
    R"(Usage: reaction [FLAGS]

Streams a tensor between two processes, on each path. At a random moment of a
transfer it kills or stops the peer, or cancels the transfer, or lets it time
out, and measures how long the operation then takes to end. Trials alternate
between sending and receiving, and each has new processes.

It fails if the worst time misses its mark: 1 s after a kill, 100 ms after a
cancellation or a deadline, and the peer timeout after a stop.
)";

constexpr absl::Duration kKillMark = absl::Seconds(1);
constexpr absl::Duration kCancelMark = absl::Milliseconds(100);

struct Flags {
  int trials = 20;
  size_t tensor_bytes = size_t{64} << 20;
  absl::Duration peer_timeout = absl::Seconds(0.5);
  std::string channel;
};

struct Row {
  const char* name;
  Event event;
  bool peer_is_stopped = false;
};
constexpr Row kRows[] = {
    {"SIGKILL", Event::kKill},
    {"SIGSTOP", Event::kStop},
    {"cancel", Event::kCancel},
    {"cancel, peer stopped", Event::kCancel, true},
    {"deadline", Event::kDeadline},
    {"deadline, peer stopped", Event::kDeadline, true},
};

std::vector<Path> ChoosePaths(const Flags& flags) {
  constexpr tpl::Device kCpu = tpl::Device::Cpu();
  constexpr tpl::Device kGpu = tpl::Device::Cuda(0);
  std::vector<Path> paths = {{"tcp", "basic"},
                             {"tcp", "striped"},
                             {"shm", "basic"},
                             {"shm", "cma"},
                             {"shm", "mapped"},
                             {"tcp", "cuda_staged", kGpu, kGpu},
                             {"shm", "cuda_staged", kGpu, kGpu},
                             {"shm", "cuda_staged", kCpu, kGpu},
                             {"shm", "cuda_staged", kGpu, kCpu},
                             {"shm", "cuda_ipc", kGpu, kGpu},
                             {"shm", "cuda_ipc_mapped", kGpu, kGpu}};
  if (flags.channel == "ucx") paths.push_back({"tcp", "ucx"});
  const absl::StatusOr<std::string> gpu = DescribeInChild(kGpu);
  absl::PrintF("CUDA: %s\n", gpu.ok() ? *gpu : tpl::MessageOf(gpu.status()));
  std::erase_if(paths, [&](const Path& path) {
    return (!gpu.ok() && (path.source.is_cuda() || path.target.is_cuda())) ||
           (!flags.channel.empty() && path.channel != flags.channel);
  });
  return paths;
}

absl::Duration MarkOf(Event event, const Flags& flags) {
  if (event == Event::kKill) return kKillMark;
  return event == Event::kStop ? flags.peer_timeout : kCancelMark;
}

// Says whether the mark is met.
absl::StatusOr<bool> PrintRow(const Path& path, const Row& row,
                              const Flags& flags, std::mt19937& random) {
  Timings timings;
  for (int i = 0; i < flags.trials; ++i) {
    TPL_ASSIGN_OR_RETURN(
        const absl::Duration reaction,
        TimeReaction({.path = path,
                      .event = row.event,
                      .peer_is_stopped = row.peer_is_stopped,
                      .sends = i % 2 == 0,
                      .tensor_bytes = flags.tensor_bytes,
                      .peer_timeout = flags.peer_timeout,
                      .moment = std::uniform_real_distribution()(random)}));
    timings.Add(reaction);
  }
  const absl::Duration mark = MarkOf(row.event, flags);
  const bool met = timings.Quantile(1) <= mark;
  absl::PrintF("  %-24s %10s %10s %10s%s\n", row.name,
               FormatTime(timings.Median()), FormatTime(timings.Quantile(1)),
               FormatTime(mark), met ? "" : "  MISSED");
  std::fflush(stdout);
  return met;
}

absl::Status Run(const Flags& flags) {
  // Smaller ones are sent at once, and so could never be caught on their way.
  if (flags.tensor_bytes <= tpl::ContextOptions().eager_bytes) {
    return absl::InvalidArgumentError("--size must be over 64K");
  }
  const std::vector<Path> paths = ChoosePaths(flags);
  if (paths.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "no path here has the channel ", tpl::Quote(flags.channel)));
  }
  absl::PrintF("%d trials of %s, with a peer timeout of %s for SIGSTOP\n",
               flags.trials, FormatSize(flags.tensor_bytes),
               FormatTime(flags.peer_timeout));
  std::mt19937 random(std::random_device{}());
  int missed = 0;
  for (const Path& path : paths) {
    absl::PrintF("\n%s %s, %s -> %s\n  %-24s %10s %10s %10s\n", path.transport,
                 path.channel, path.source.ToString(), path.target.ToString(),
                 "", "median", "worst", "mark");
    for (const Row& row : kRows) {
      TPL_ASSIGN_OR_RETURN(const bool met, PrintRow(path, row, flags, random));
      if (!met) ++missed;
    }
  }
  if (missed == 0) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat("marks missed: ", missed));
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  programs::Flags flags;
  programs::CommandLine command_line("reaction", programs::kIntroduction);
  command_line.AddValue("--repeats N", "Trials for each figure. Default: 20.",
                        flags.trials, programs::ParseCount);
  command_line.AddValue("--size SIZE", "Of the tensor. Default: 64M.",
                        flags.tensor_bytes, programs::ParseSize);
  command_line.AddValue("--peer-timeout SECONDS",
                        "In the trials of SIGSTOP. Default: 0.5.",
                        flags.peer_timeout, programs::ParseSeconds);
  command_line.Add("--channel NAME",
                   "Measure only the paths with this channel. ucx is measured "
                   "only if it is named.",
                   [&flags](const std::string& name) {
                     flags.channel = name;
                     return absl::OkStatus();
                   });
  return command_line.Run(argc, argv, [&](const programs::Operands& operands) {
    TPL_RETURN_IF_ERROR(programs::ExpectOperands(operands, {}));
    return programs::Run(flags);
  });
}
