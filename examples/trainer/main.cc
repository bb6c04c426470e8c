// Distributed training with a parameter server. Read protocol.h first, then
// worker.cc and server.cc: the other files make no call on a pipe.

#include <future>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "examples/common/command_line.h"
#include "examples/common/device_memory.h"
#include "examples/common/peer_process.h"
#include "examples/common/pipe_flags.h"
#include "examples/common/units.h"
#include "examples/trainer/data.h"
#include "examples/trainer/model.h"
#include "examples/trainer/network.h"
#include "examples/trainer/plan.h"
#include "examples/trainer/server.h"
#include "examples/trainer/worker.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

constexpr char kIntroduction[] =
    R"(Usage: trainer [FLAGS]                 a parameter server and its workers
       trainer --listen URL [FLAGS]    the server
       trainer --connect URL [FLAGS]   one worker
       trainer --alone [FLAGS]         the same training, without a pipe

Fits a small network to generated data. Workers may come, go, stall or die at
any time: the others go on, and the result is that of --alone. SIGINT or SIGTERM
ends the server's training early. With --device cuda the parameters and
gradients lie in GPU memory, but the arithmetic still runs on the CPU.
)";

constexpr int kMaxBatches = 1024;
constexpr int kMaxWorkers = 64;
constexpr int kNoLimit = std::numeric_limits<int>::max();

// What a distributed run is compared with.
absl::Status TrainAlone(tpl::Device device, const Plan& plan) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(DeviceMemory memory,
                       DeviceMemory::Open(context, device));
  const Network network(plan.width);
  TPL_ASSIGN_OR_RETURN(Model model, Model::Create(memory, network));
  absl::PrintF("%d parameters on %s; the arithmetic runs on the CPU\n",
               network.size(), memory.description());
  while (model.steps() < plan.steps) {
    TPL_ASSIGN_OR_RETURN(const Values parameters, model.Parameters());
    std::vector<Values> gradients;
    for (int index = 0; index < plan.batches; ++index) {
      const Batch batch = TrainingBatch(plan.BatchOf(model.steps(), index));
      gradients.push_back(network.Gradient(parameters, batch));
    }
    TPL_RETURN_IF_ERROR(model.Step(gradients));
    if (model.steps() % plan.report_every == 0) {
      TPL_ASSIGN_OR_RETURN(const double loss, model.ValidationLoss());
      absl::PrintF("step %5d  loss %.6f\n", model.steps(), loss);
    }
  }
  TPL_ASSIGN_OR_RETURN(const double loss, model.ValidationLoss());
  absl::PrintF("trained for %d steps, to a loss of %.9f\n", model.steps(),
               loss);
  return absl::OkStatus();
}

// The server is a child process, and each worker a thread of this one.
absl::Status RunServerAndWorkers(const PipeFlags& flags, const Plan& plan) {
  const auto serve = [&](const Announce& announce) {
    return RunServer(flags.ForPeerProcess(), plan, announce);
  };
  TPL_ASSIGN_OR_RETURN(PeerProcess server, PeerProcess::Start(serve));
  const auto work = [&](int number) {
    absl::Status status =
        RunWorker(flags, server.url(), absl::StrCat("w", number));
    if (!status.ok()) server.Terminate();  // It may be waiting for this worker.
    return status;
  };
  std::vector<std::future<absl::Status>> workers;
  for (int number = 1; number <= plan.workers; ++number) {
    workers.push_back(std::async(std::launch::async, work, number));
  }
  absl::Status result;
  for (auto& worker : workers) result.Update(worker.get());
  return server.Join(result);
}

struct Settings {
  void AddFlags(CommandLine& command_line);
  absl::Status Check() const;

  PipeFlags flags;
  Plan plan;
  bool alone = false;
  std::string name;
  std::vector<std::string> plan_flags;  // Those that were given.
};

void Settings::AddFlags(CommandLine& command_line) {
  const auto add_to_plan = [&](const std::string& flag, const std::string& help,
                               int& target, int limit) {
    const auto parse = [this, flag, limit](const std::string& text) {
      plan_flags.push_back(flag);
      absl::StatusOr<int> count = ParseCount(text);
      if (count.ok() && *count > limit) {
        count =
            absl::InvalidArgumentError(absl::StrCat("the limit is ", limit));
      }
      return count;
    };
    command_line.AddValue(flag + " N",
                          absl::StrCat(help, " Default: ", target, "."), target,
                          parse);
  };
  flags.AddEndFlags(command_line);
  command_line.AddSwitch("--alone", "Train in this process only.", alone);
  add_to_plan("--steps", "How many steps to take.", plan.steps, kNoLimit);
  add_to_plan("--batches",
              "The batches of a step, and so how many workers it keeps busy.",
              plan.batches, kMaxBatches);
  add_to_plan("--width", "The network's hidden units.", plan.width, kMaxWidth);
  add_to_plan("--report-every", "Print the loss after so many steps.",
              plan.report_every, kNoLimit);
  add_to_plan("--workers",
              "How many workers the first step waits for. More may join later.",
              plan.workers, kMaxWorkers);
  command_line.Add("--name NAME",
                   "What the server calls this worker. Default: HOST:PID.",
                   [this](const std::string& value) {
                     name = value;
                     return absl::OkStatus();
                   });
  flags.AddDeviceFlag(command_line);
  flags.AddPeerDeviceFlag(command_line);
  flags.AddPathFlags(command_line);
  flags.AddCredentialFlags(command_line);
  flags.AddInsecureFlag(command_line);
  flags.AddConnectFlags(command_line);
}

absl::Status Settings::Check() const {
  const bool is_worker = !flags.connect_url.empty();
  if (alone && (is_worker || !flags.listen_url.empty() || flags.peer_device)) {
    return absl::InvalidArgumentError(
        "--alone has no peer: leave out --listen, --connect and --peer-device");
  }
  if (!is_worker && !name.empty()) {
    return absl::InvalidArgumentError(
        "--name is for a worker, and goes with --connect");
  }
  for (const std::string& flag : plan_flags) {
    if (is_worker) {
      return absl::InvalidArgumentError(flag +
                                        " is for the server, not for a worker");
    }
    if (alone && flag == "--workers") {
      return absl::InvalidArgumentError("--alone has no use for " + flag);
    }
  }
  return absl::OkStatus();
}

absl::Status Run(const Settings& settings) {
  const PipeFlags& flags = settings.flags;
  if (settings.alone) return TrainAlone(flags.device, settings.plan);
  if (!flags.listen_url.empty()) {
    return RunServer(flags, settings.plan, PrintUrl);
  }
  if (!flags.connect_url.empty()) {
    return RunWorker(flags, flags.connect_url, settings.name);
  }
  return RunServerAndWorkers(flags, settings.plan);
}

int Main(int argc, char** argv) {
  Settings settings;
  CommandLine command_line("trainer", kIntroduction);
  settings.AddFlags(command_line);
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    TPL_RETURN_IF_ERROR(ExpectOperands(operands, {}));
    TPL_RETURN_IF_ERROR(settings.flags.Settle());
    TPL_RETURN_IF_ERROR(settings.Check());
    return Run(settings);
  });
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) { return programs::Main(argc, argv); }
