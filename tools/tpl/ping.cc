#include <string>

#include "absl/strings/str_format.h"
#include "examples/common/command_line.h"
#include "examples/common/paths.h"
#include "examples/common/pipe_flags.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"
#include "tools/tpl/commands.h"
#include "tools/tpl/echo_client.h"
#include "tools/tpl/json_output.h"

namespace programs {
namespace {

constexpr char kPingHelp[] = R"(Usage: tpl ping [FLAGS] URL

Connects to 'tpl serve' at URL, and sends a tensor there and back. Shows the
round trip, the paths that were negotiated, and why the others were refused.

  tpl ping tcp://127.0.0.1:7000
)";

struct PingOptions {
  PipeFlags pipe;
  size_t bytes = 8;
  size_t count = 100;
  bool json = false;
};

void PrintPing(const LinkReport& link, const EchoReport& echo) {
  absl::PrintF("%d round trips of %s to %s at %s\n", echo.count,
               FormatSize(echo.bytes), tpl::Quote(link.pipe.peer_name),
               link.url);
  PrintRoute({.from = link.device,
              .to = link.peer_device,
              .transport = link.pipe.transport,
              .channels = echo.channels});
  absl::PrintF("  time       median %s, min %s, max %s\n\n",
               FormatTime(echo.median), FormatTime(echo.min),
               FormatTime(echo.max));
  PrintPaths(link.pipe);
}

absl::Status Ping(const std::string& url, const PingOptions& options) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(EchoClient client,
                       EchoClient::Connect(context, url, options.pipe));
  TPL_ASSIGN_OR_RETURN(
      const EchoReport echo,
      client.MeasureEcho(options.bytes, {.count = options.count}));
  (options.json ? PrintPingJson : PrintPing)(client.Describe(), echo);
  return absl::OkStatus();
}

}  // namespace

int PingCommand(int argc, char** argv) {
  PingOptions options;
  CommandLine command_line("tpl ping", kPingHelp);
  command_line.AddValue("--count N", "How many round trips. Default: 100.",
                        options.count, ParseCount);
  command_line.AddValue("--size SIZE",
                        "The tensor's size, such as 4K or 1M. Default: 8.",
                        options.bytes, ParseSize);
  options.pipe.AddDeviceFlag(command_line);
  options.pipe.AddPathFlags(command_line);
  options.pipe.AddCredentialFlags(command_line);
  options.pipe.AddConnectFlags(command_line);
  command_line.AddSwitch("--json", "Print JSON.", options.json);
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    TPL_RETURN_IF_ERROR(ExpectOperands(operands, {"URL"}));
    TPL_RETURN_IF_ERROR(options.pipe.Settle());
    return Ping(operands[0], options);
  });
}

}  // namespace programs
