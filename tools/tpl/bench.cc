#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/common/command_line.h"
#include "examples/common/paths.h"
#include "examples/common/peer_process.h"
#include "examples/common/pipe_flags.h"
#include "examples/common/run_in_child.h"
#include "examples/common/units.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tools/tpl/ceiling_table.h"
#include "tools/tpl/ceilings.h"
#include "tools/tpl/commands.h"
#include "tools/tpl/echo_client.h"
#include "tools/tpl/echo_server.h"
#include "tools/tpl/json_output.h"

namespace programs {
namespace {

constexpr char kBenchHelp[] = R"(Usage: tpl bench [FLAGS] [URL]

Measures a pipe to 'tpl serve' at URL, or else to a process of its own. For
each size it shows the latency (half a round trip: the median and the 99th
percentile), the bandwidth (one way, with several messages in flight), and the
channel that the data took; "inline" data rode with its descriptor.

With --device cuda and no URL, a second table shows each CUDA path beside its
ceiling, at the largest of --sizes if that is given, and else at 1 GiB on a GPU.

  tpl bench --require tcp --sizes 1M,64M
  tpl bench --device cuda
)";

constexpr char kRowFormat[] = "  %9s  %10s  %10s  %11s   %s\n";

struct BenchOptions {
  std::vector<size_t> sizes() const {
    return given_sizes.value_or(std::vector<size_t>{
        8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20, 8 << 20, 64 << 20});
  }
  size_t largest_size() const { return std::ranges::max(sizes()); }

  PipeFlags pipe;
  std::optional<std::vector<size_t>> given_sizes;
  absl::Duration duration = absl::Milliseconds(500);  // Of each size.
  bool json = false;
};

void PrintHeading(const LinkReport& link) {
  absl::PrintF("Benchmark at %s\n", link.url);
  PrintRoute({.from = link.device,
              .to = link.peer_device,
              .transport = link.pipe.transport});
  absl::PrintF("\n");
  absl::PrintF(kRowFormat, "size", "latency", "p99", "bandwidth", "channel");
}

void PrintRow(const BenchRow& row) {
  absl::PrintF(kRowFormat, FormatSize(row.echo.bytes),
               FormatTime(row.echo.median / 2), FormatTime(row.echo.p99 / 2),
               FormatRate(row.bytes_per_second),
               absl::StrJoin(row.echo.channels, ", "));
}

// Prints its table unless JSON is wanted, and gives the JSON.
absl::StatusOr<std::string> Sweep(const std::string& url,
                                  const BenchOptions& options) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(EchoClient client,
                       EchoClient::Connect(context, url, options.pipe));
  if (!options.json) PrintHeading(client.Describe());
  const RoundLimits limits = {.duration = options.duration / 2};
  std::vector<BenchRow> rows;
  for (const size_t size : options.sizes()) {
    BenchRow& row = rows.emplace_back();
    TPL_ASSIGN_OR_RETURN(row.echo, client.MeasureEcho(size, limits));
    TPL_ASSIGN_OR_RETURN(row.bytes_per_second,
                         client.MeasureStream(size, limits));
    if (!options.json) PrintRow(row);
  }
  return SweepJson(client.Describe(), rows);
}

absl::Status ServeOneSweep(const BenchOptions& options,
                           const Announce& announce) {
  const PipeFlags flags = options.pipe.ForPeerProcess();
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const DeviceMemory memory,
                       DeviceMemory::Open(context, flags.device));
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       flags.Listen(context, flags.listen_url));
  announce(listener.url());
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe, listener.Accept());
  listener.Close();
  return ServeEcho(pipe, memory, options.largest_size());
}

absl::StatusOr<std::string> SweepOwnPeer(const BenchOptions& options) {
  const auto serve = [&](const Announce& announce) {
    return ServeOneSweep(options, announce);
  };
  TPL_ASSIGN_OR_RETURN(PeerProcess server, PeerProcess::Start(serve));
  absl::StatusOr<std::string> json = Sweep(server.url(), options);
  TPL_RETURN_IF_ERROR(server.Join(json.status()));
  return json;
}

// This process stays away from CUDA, so that it can fork for each measurement.
absl::Status SweepAndCompare(const BenchOptions& options) {
  TPL_ASSIGN_OR_RETURN(const std::string json,
                       RunInChild([&] { return SweepOwnPeer(options); }));
  TPL_ASSIGN_OR_RETURN(
      const CeilingReport report,
      CompareWithCeilings({.flags = options.pipe,
                           .bytes = options.largest_size(),
                           .bytes_were_given = options.given_sizes.has_value(),
                           .duration = options.duration}));
  if (options.json) {
    PrintBenchJson(json, report);
  } else {
    PrintCeilingTable(report);
  }
  // A path may be missing here, but none may damage data or crash.
  for (const Comparison& row : report.comparisons) {
    if (absl::IsDataLoss(row.status) || absl::IsUnknown(row.status)) {
      return tpl::Annotate(row.status, row.name);
    }
  }
  return absl::OkStatus();
}

absl::Status Bench(const BenchOptions& options, bool own_peer) {
  if (own_peer && options.pipe.device.is_cuda())
    return SweepAndCompare(options);
  TPL_ASSIGN_OR_RETURN(const std::string json,
                       own_peer ? SweepOwnPeer(options)
                                : Sweep(options.pipe.connect_url, options));
  if (options.json) PrintBenchJson(json);
  return absl::OkStatus();
}

}  // namespace

int BenchCommand(int argc, char** argv) {
  BenchOptions options;
  CommandLine command_line("tpl bench", kBenchHelp);
  command_line.AddValue(
      "--sizes SIZES",
      "The tensors' sizes. Default: 8,64,512,4K,32K,256K,1M,8M,64M.",
      options.given_sizes, ParseSizes);
  command_line.AddValue("--duration SECONDS",
                        "How long to time each size. Default: 0.5.",
                        options.duration, ParseSeconds);
  options.pipe.AddDeviceFlag(command_line);
  options.pipe.AddPeerDeviceFlag(command_line);
  options.pipe.AddPathFlags(command_line);
  options.pipe.AddCredentialFlags(command_line);
  options.pipe.AddConnectFlags(command_line);
  command_line.AddSwitch("--json", "Print JSON.", options.json);
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    if (!operands.empty()) options.pipe.connect_url = operands[0];
    TPL_RETURN_IF_ERROR(options.pipe.Settle());
    if (!operands.empty())
      TPL_RETURN_IF_ERROR(ExpectOperands(operands, {"URL"}));
    return Bench(options, /*own_peer=*/operands.empty());
  });
}

}  // namespace programs
