#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "examples/common/command_line.h"
#include "tensorpipe_like/text.h"
#include "tensorpipe_like/version.h"
#include "tools/tpl/commands.h"

namespace programs {
namespace {

constexpr char kIntroduction[] = R"(Usage: tpl COMMAND [FLAGS]

Shows what tensorpipe_like can do on this host, and between two.

Commands:
  info          what works on this host, and why the rest does not
  serve URL     answer 'tpl ping' and 'tpl bench'
  ping URL      the paths negotiated with a server, and the round trip
  bench [URL]   latency, bandwidth and channel, by size

A URL is tcp://HOST:PORT, shm://NAME or shm:///PATH. 'tpl COMMAND --help' lists
a command's flags.
)";

int Main(int argc, char** argv) {
  const std::string command = argc > 1 ? argv[1] : "";
  if (command == "info") return InfoCommand(argc - 1, argv + 1);
  if (command == "serve") return ServeCommand(argc - 1, argv + 1);
  if (command == "ping") return PingCommand(argc - 1, argv + 1);
  if (command == "bench") return BenchCommand(argc - 1, argv + 1);

  bool wants_version = false;
  CommandLine command_line("tpl", kIntroduction);
  command_line.AddSwitch("--version", "Print the version.", wants_version);
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    if (wants_version) {
      absl::PrintF("tpl %s\n", TPL_VERSION_STRING);
      return absl::OkStatus();
    }
    const std::string problem =
        operands.empty()
            ? "COMMAND is missing"
            : "unknown command " + tensorpipe_like::Quote(operands[0]);
    return absl::InvalidArgumentError(problem +
                                      ": give info, serve, ping or bench");
  });
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) { return programs::Main(argc, argv); }
