// Two processes play ping-pong with a tensor. Read this example first: Pong()
// and Ping() are the two ends of a pipe, with blocking calls.

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/common/command_line.h"
#include "examples/common/device_memory.h"
#include "examples/common/greeting.h"
#include "examples/common/paths.h"
#include "examples/common/peer_process.h"
#include "examples/common/pipe_flags.h"
#include "examples/common/test_pattern.h"
#include "examples/common/timings.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

constexpr char kIntroduction[] =
    R"(Usage: ping_pong [FLAGS]                 both ends, as two processes
       ping_pong --listen URL [FLAGS]    the end that returns the tensors
       ping_pong --connect URL [FLAGS]   the end that sends and times them

Sends tensors of several sizes there and back, checks their data, and shows the
latency, the bandwidth and the paths that the two ends negotiated.
)";

constexpr char kProtocol[] = "ping_pong/1";
constexpr char kRowFormat[] = "  %9s  %10s  %11s   %s\n";

struct Game {
  std::vector<size_t> sizes = {8, 4 << 10, 64 << 10, 1 << 20, 16 << 20};
  absl::Duration duration = absl::Milliseconds(400);  // Of each size.
};

// Returns every message, until the peer closes the pipe.
absl::Status ReturnMessages(const tpl::Pipe& pipe, tpl::Device device) {
  tpl::Message ball;
  while (true) {
    // The last message's memory will do, unless the new one has another shape.
    // Then it is still there, and Receive() allocates for it.
    absl::Status received = pipe.ReceiveInto(ball.tensors).status();
    if (tpl::CauseOf(received) == tpl::Cause::kPeerClosed)
      return absl::OkStatus();
    if (tpl::CauseOf(received) == tpl::Cause::kMismatch) {
      TPL_ASSIGN_OR_RETURN(ball, pipe.Receive({.device = device}));
    } else if (!received.ok()) {
      return received;
    }
    TPL_RETURN_IF_ERROR(pipe.Send(ball));
  }
}

absl::Status Pong(const PipeFlags& flags, const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const DeviceMemory memory,
                       DeviceMemory::Open(context, flags.device));
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       flags.Listen(context, flags.listen_url));
  announce(listener.url());
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe, listener.Accept());
  listener.Close();
  TPL_RETURN_IF_ERROR(
      Greet(pipe, kProtocol, memory.description(), {.timeout = flags.timeout})
          .status());
  return ReturnMessages(pipe, memory.device());
}

// Plays with a tensor of `size` bytes, and prints one row of the table.
absl::Status Rally(const tpl::Pipe& pipe, DeviceMemory& memory, size_t size,
                   absl::Duration duration) {
  TPL_ASSIGN_OR_RETURN(const tpl::Tensor outgoing, memory.NewBytes(size));
  TPL_ASSIGN_OR_RETURN(const tpl::Tensor returned, memory.NewBytes(size));
  const tpl::Message message = {.tensors = {outgoing}};
  const std::vector<tpl::Tensor> targets = {returned};
  const auto round_trip = [&] {
    TPL_RETURN_IF_ERROR(pipe.Send(message));
    return pipe.ReceiveInto(targets).status();
  };

  // The first trip touches the memory and opens the channel, so it is not
  // timed.
  TPL_RETURN_IF_ERROR(WritePattern(memory, outgoing.view, /*seed=*/1));
  TPL_RETURN_IF_ERROR(round_trip());
  TPL_RETURN_IF_ERROR(CheckPattern(memory, returned.view, /*seed=*/1));

  const tpl::TrafficInfo before = pipe.Describe().sent;
  TPL_RETURN_IF_ERROR(WritePattern(memory, outgoing.view, /*seed=*/2));
  TPL_ASSIGN_OR_RETURN(Timings trips,
                       TimeRounds({.duration = duration}, round_trip));
  TPL_RETURN_IF_ERROR(CheckPattern(memory, returned.view, /*seed=*/2));

  const absl::Duration one_way = trips.Median() / 2;
  absl::PrintF(kRowFormat, FormatSize(size), FormatTime(one_way),
               FormatRate(BytesPerSecond(size, one_way)),
               absl::StrJoin(ChannelsUsed(pipe.Describe().sent, before), ", "));
  return absl::OkStatus();
}

absl::Status Ping(const PipeFlags& flags, const Game& game,
                  const std::string& url) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(DeviceMemory memory,
                       DeviceMemory::Open(context, flags.device));
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe,
                       context.Connect(url, flags.connect_options()));
  TPL_ASSIGN_OR_RETURN(
      const std::string peer_device,
      Greet(pipe, kProtocol, memory.description(), {.timeout = flags.timeout}));

  absl::PrintF("Ping-pong at %s, over %s\n", url, pipe.Describe().transport);
  absl::PrintF("  ping's tensors are on %s\n", memory.description());
  absl::PrintF("  pong's tensors are on %s\n\n", peer_device);
  absl::PrintF(kRowFormat, "size", "latency", "bandwidth", "channel");
  for (const size_t size : game.sizes) {
    TPL_RETURN_IF_ERROR(Rally(pipe, memory, size, game.duration));
  }
  absl::PrintF("\n  Medians, one way. Every size came back intact.\n\n");

  // Only now, since a device's channels are tried when a tensor first needs
  // them.
  PrintPaths(pipe.Describe());
  return pipe.Close();
}

absl::Status Run(const PipeFlags& flags, const Game& game) {
  if (!flags.listen_url.empty()) return Pong(flags, PrintUrl);
  if (!flags.connect_url.empty()) return Ping(flags, game, flags.connect_url);

  const auto run_pong = [&](const Announce& announce) {
    return Pong(flags.ForPeerProcess(), announce);
  };
  TPL_ASSIGN_OR_RETURN(PeerProcess pong, PeerProcess::Start(run_pong));
  return pong.Join(Ping(flags, game, pong.url()));
}

int Main(int argc, char** argv) {
  PipeFlags flags;
  Game game;
  CommandLine command_line("ping_pong", kIntroduction);
  flags.AddEndFlags(command_line);
  flags.AddDeviceFlag(command_line);
  flags.AddPeerDeviceFlag(command_line);
  command_line.AddValue("--sizes SIZES",
                        "The tensors' sizes. Default: 8,4K,64K,1M,16M.",
                        game.sizes, ParseSizes);
  command_line.AddValue("--duration SECONDS",
                        "How long to time each size. Default: 0.4.",
                        game.duration, ParseSeconds);
  flags.AddPathFlags(command_line);
  flags.AddCredentialFlags(command_line);
  flags.AddInsecureFlag(command_line);
  flags.AddConnectFlags(command_line);
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    TPL_RETURN_IF_ERROR(ExpectOperands(operands, {}));
    TPL_RETURN_IF_ERROR(flags.Settle());
    return Run(flags, game);
  });
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) { return programs::Main(argc, argv); }
