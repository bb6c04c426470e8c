#include <chrono>
#include <cstdio>
#include <future>
#include <list>
#include <stop_token>
#include <utility>

#include "absl/strings/str_format.h"
#include "examples/common/command_line.h"
#include "examples/common/device_memory.h"
#include "examples/common/greeting.h"
#include "examples/common/peer_process.h"
#include "examples/common/pipe_flags.h"
#include "examples/common/stop_signal.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"
#include "tools/tpl/commands.h"
#include "tools/tpl/echo_server.h"

namespace programs {
namespace {

constexpr char kServeHelp[] = R"(Usage: tpl serve [FLAGS] URL

Answers 'tpl ping' and 'tpl bench' at URL, until SIGINT or SIGTERM. It first
prints the URL to connect to; port 0 takes a free one. An address that other
hosts can reach needs credentials.

  tpl serve tcp://127.0.0.1:7000
  tpl serve tcp://0.0.0.0:7000 --secret-file secret
)";

constexpr size_t kMaxClients = 64;  // Each is a thread.
constexpr absl::Duration kGracePeriod = absl::Seconds(1);

void ServeClient(const tpl::Pipe& pipe, const DeviceMemory& memory,
                 size_t max_bytes) {
  const absl::Status status = ServeEcho(pipe, memory, max_bytes);
  if (status.ok() || tpl::CauseOf(status) == tpl::Cause::kClosed) return;
  absl::FPrintF(stderr, "tpl serve: dropped a client: %s\n", status.message());
}

bool HasEnded(const std::future<void>& client) {
  return client.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

absl::Status Serve(const std::string& url, const PipeFlags& flags,
                   size_t max_bytes) {
  const StopSignal signal;
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const DeviceMemory memory,
                       DeviceMemory::Open(context, flags.device));
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       flags.Listen(context, url));
  PrintUrl(listener.url());

  std::list<std::future<void>> clients;
  absl::StatusOr<tpl::Pipe> pipe;
  while ((pipe = listener.Accept({.stop = signal.token()})).ok()) {
    clients.remove_if(HasEnded);
    if (clients.size() == kMaxClients) {
      TurnAway(*pipe,
               absl::StrFormat("it already serves %d, which is its limit",
                               kMaxClients),
               {.timeout = kGracePeriod});
      continue;
    }
    clients.push_back(std::async(
        std::launch::async, [&, accepted = *std::move(pipe)]() mutable {
          const tpl::Pipe client =
              std::move(accepted);  // Closed as the thread ends.
          ServeClient(client, memory, max_bytes);
        }));
  }

  // This ends the clients' threads. How their pipes fare is not our failure.
  context.Close({.timeout = kGracePeriod}).IgnoreError();
  return signal.token().stop_requested() ? absl::OkStatus() : pipe.status();
}

}  // namespace

int ServeCommand(int argc, char** argv) {
  PipeFlags flags;
  size_t max_bytes = size_t{1} << 30;
  CommandLine command_line("tpl serve", kServeHelp);
  flags.AddDeviceFlag(command_line);
  command_line.AddValue(
      "--max-size SIZE",
      "The largest tensor to take from a client. Default: 1G.", max_bytes,
      ParseSize);
  flags.AddPathFlags(command_line);
  flags.AddCredentialFlags(command_line);
  flags.AddInsecureFlag(command_line);
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    TPL_RETURN_IF_ERROR(ExpectOperands(operands, {"URL"}));
    TPL_RETURN_IF_ERROR(flags.Settle());
    return Serve(operands[0], flags, max_bytes);
  });
}

}  // namespace programs
