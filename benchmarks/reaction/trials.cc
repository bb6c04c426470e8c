#include "benchmarks/reaction/trials.h"

#include <unistd.h>

#include <csignal>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "examples/common/device_memory.h"
#include "examples/common/peer_process.h"
#include "examples/common/run_in_child.h"
#include "examples/common/timings.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

tpl::PathPolicy PolicyOf(const Path& path) {
  return {.require = {path.transport, path.channel}};
}

// One end of the stream: the same tensor, again and again.
struct End {
  static absl::StatusOr<End> Open(const Trial& trial, bool sends) {
    tpl::ContextOptions options;
    if (trial.path.channel == "ucx") options.ucx = tpl::Ucx::kOn;
    if (trial.event == Event::kStop) options.peer_timeout = trial.peer_timeout;
    TPL_ASSIGN_OR_RETURN(tpl::Context context, tpl::Context::Create(options));
    TPL_ASSIGN_OR_RETURN(
        const DeviceMemory memory,
        DeviceMemory::Open(context,
                           sends ? trial.path.source : trial.path.target));
    TPL_ASSIGN_OR_RETURN(tpl::Tensor tensor,
                         memory.NewBytes(trial.tensor_bytes));
    return End{sends, std::move(context), std::move(tensor)};
  }

  tpl::Operation Transfer(
      absl::Duration timeout = absl::InfiniteDuration()) const {
    return sends ? pipe.AsyncSend({.tensors = {tensor}}, {.timeout = timeout})
                 : pipe.AsyncReceiveInto({tensor}, {.timeout = timeout});
  }

  bool sends;
  tpl::Context context;
  tpl::Tensor tensor;
  tpl::Pipe pipe = {};
};

// The peer announces its pid with its URL, and goes on until it is killed.
absl::Status RunPeer(const Trial& trial, const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(End end, End::Open(trial, !trial.sends));
  TPL_ASSIGN_OR_RETURN(
      const tpl::Listener listener,
      end.context.Listen(kLoopbackUrl, {.paths = PolicyOf(trial.path)}));
  announce(absl::StrCat(getpid(), " ", listener.url()));
  TPL_ASSIGN_OR_RETURN(end.pipe, listener.Accept());
  absl::Status status;
  while (status.ok() || tpl::CauseOf(status) == tpl::Cause::kWithdrawn) {
    status = end.Transfer().Wait();
  }
  return status;
}

// Signals a child that has not been waited for, and kills it in the end.
class Target {
 public:
  explicit Target(pid_t pid) : pid_(pid) {}
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  ~Target() { Signal(SIGKILL); }

  void Signal(int signal) const { kill(pid_, signal); }

 private:
  const pid_t pid_;
};

bool IsCausedBy(Event event, const absl::Status& status) {
  switch (event) {
    case Event::kKill:
      return tpl::CauseOf(status) == tpl::Cause::kPeerLost;
    case Event::kStop:
      return tpl::CauseOf(status) == tpl::Cause::kPeerSilent;
    case Event::kCancel:
      return absl::IsCancelled(status);
    case Event::kDeadline:
      return absl::IsDeadlineExceeded(status);
  }
  return false;
}

// Gives nothing if the transfer was over before the event could touch it.
absl::StatusOr<std::optional<absl::Duration>> Provoke(const Trial& trial,
                                                      const End& end,
                                                      const Target& peer,
                                                      absl::Duration delay) {
  const bool has_deadline = trial.event == Event::kDeadline;
  const bool ends_the_pipe =
      trial.event == Event::kKill || trial.event == Event::kStop;
  const Stopwatch clock;
  const tpl::Operation transfer =
      end.Transfer(has_deadline ? delay : absl::InfiniteDuration());
  if (trial.peer_is_stopped) {
    absl::SleepFor(delay / 2);
    peer.Signal(SIGSTOP);
  }
  if (!has_deadline) absl::SleepFor(delay - clock.Elapsed());

  const absl::Duration event_time = has_deadline ? delay : clock.Elapsed();
  if (trial.event == Event::kKill) peer.Signal(SIGKILL);
  if (trial.event == Event::kStop) peer.Signal(SIGSTOP);
  if (trial.event == Event::kCancel) transfer.Cancel();
  absl::Status status = transfer.Wait();
  while (status.ok() && ends_the_pipe) status = end.Transfer().Wait();
  const absl::Duration reaction = clock.Elapsed() - event_time;

  if (status.ok()) return std::nullopt;
  if (IsCausedBy(trial.event, status)) return reaction;
  return status;
}

absl::StatusOr<absl::Duration> Measure(const Trial& trial) {
  TPL_ASSIGN_OR_RETURN(const PeerProcess child,
                       PeerProcess::Start([&trial](const Announce& announce) {
                         return RunPeer(trial, announce);
                       }));
  const std::vector<std::string> pid_and_url = absl::StrSplit(child.url(), ' ');
  // The peer is killed before this end closes, which would wait for it.
  absl::StatusOr<End> end;
  const Target peer(std::stoi(pid_and_url.at(0)));
  end = End::Open(trial, trial.sends);
  TPL_RETURN_IF_ERROR(end.status());
  TPL_ASSIGN_OR_RETURN(
      end->pipe,
      end->context.Connect(pid_and_url.at(1), {.paths = PolicyOf(trial.path)}));

  // The first transfer also sets the path up, and the second gives the pace.
  TPL_RETURN_IF_ERROR(end->Transfer().Wait());
  const Stopwatch pace;
  TPL_RETURN_IF_ERROR(end->Transfer().Wait());
  for (absl::Duration delay = trial.moment * pace.Elapsed();; delay /= 2) {
    TPL_ASSIGN_OR_RETURN(const auto reaction,
                         Provoke(trial, *end, peer, delay));
    if (reaction.has_value()) return *reaction;
  }
}

}  // namespace

absl::StatusOr<absl::Duration> TimeReaction(const Trial& trial) {
  TPL_ASSIGN_OR_RETURN(
      const std::string nanoseconds,
      RunInChild([&trial]() -> absl::StatusOr<std::string> {
        TPL_ASSIGN_OR_RETURN(const absl::Duration reaction, Measure(trial));
        return absl::StrCat(absl::ToInt64Nanoseconds(reaction));
      }));
  return absl::Nanoseconds(std::stoll(nanoseconds));
}

}  // namespace programs
