// An RPC server that lives in the program's own libuv loop: the library starts
// no progress thread, and every callback runs inside that loop.

#include <cstdio>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "examples/common/command_line.h"
#include "examples/common/peer_process.h"
#include "examples/common/pipe_flags.h"
#include "examples/common/units.h"
#include "examples/rpc_server/client.h"
#include "examples/rpc_server/event_loop.h"
#include "examples/rpc_server/server.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

constexpr char kIntroduction[] =
    R"(Usage: rpc_server [FLAGS]                 a server and its clients
       rpc_server --listen URL [FLAGS]    the server, until SIGINT or SIGTERM
       rpc_server --connect URL [FLAGS]   the clients

The server adds tensors for many clients, on one thread, inside its own libuv
loop. The clients check every reply. When one command runs both, a further
client first misbehaves, to show that this harms no other.
)";

// How long replies that are under way may take, once the server is told to
// stop.
constexpr absl::Duration kGracePeriod = absl::Seconds(2);
constexpr int kMaxClients = 1024;  // Each is a thread.

absl::Status Serve(const PipeFlags& flags, const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(
      const tpl::Context context,
      tpl::Context::Create({.progress = tpl::Progress::kManual}));
  TPL_ASSIGN_OR_RETURN(const std::unique_ptr<EventLoop> loop,
                       EventLoop::Create(context));
  TPL_ASSIGN_OR_RETURN(tpl::Listener listener,
                       flags.Listen(context, flags.listen_url));
  announce(listener.url());
  Server server(std::move(listener),
                [&loop](const absl::Status& error) { loop->Stop(error); });
  absl::Status result = loop->Run();

  // A client that does not see the close through has failed, not the server.
  const absl::Status closed = context.Close({.timeout = kGracePeriod});
  if (!closed.ok()) absl::FPrintF(stderr, "server: %s\n", closed.message());
  const Server::Counters& counters = server.counters();
  absl::PrintF(
      "server: stopped after %d clients (%d lost) and %d calls (%d more "
      "refused)\n",
      counters.clients, counters.clients_lost, counters.calls,
      counters.calls_refused);
  return result;
}

absl::Status Run(const PipeFlags& flags, const Load& load) {
  if (!flags.listen_url.empty()) return Serve(flags, PrintUrl);
  if (!flags.connect_url.empty())
    return RunClients(flags.connect_url, flags, load);

  const auto serve = [&](const Announce& announce) {
    return Serve(flags.ForPeerProcess(), announce);
  };
  TPL_ASSIGN_OR_RETURN(PeerProcess server, PeerProcess::Start(serve));
  absl::PrintF("server: listening on %s\n", server.url());
  absl::Status result = RunUnrulyClient(server.url(), flags);
  if (result.ok()) result = RunClients(server.url(), flags, load);
  server.Terminate();
  return server.Join(result);
}

int Main(int argc, char** argv) {
  PipeFlags flags;
  Load load;
  CommandLine command_line("rpc_server", kIntroduction);
  flags.AddEndFlags(command_line);
  command_line.AddValue("--clients N",
                        "How many clients call at once. Default: 8.",
                        load.clients, ParseCount);
  command_line.AddValue("--count N", "How many calls each makes. Default: 100.",
                        load.calls_each, ParseCount);
  flags.AddPathFlags(command_line);
  flags.AddCredentialFlags(command_line);
  flags.AddInsecureFlag(command_line);
  flags.AddConnectFlags(command_line, "each request and each reply");
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    TPL_RETURN_IF_ERROR(ExpectOperands(operands, {}));
    TPL_RETURN_IF_ERROR(flags.Settle());
    if (load.clients > kMaxClients) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--clients: the limit is %d", kMaxClients));
    }
    return Run(flags, load);
  });
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) { return programs::Main(argc, argv); }
