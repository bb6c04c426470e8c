#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/common/command_line.h"
#include "tensorpipe_like/context.h"
#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/version.h"
#include "tools/tpl/commands.h"
#include "tools/tpl/json_output.h"
#include "tools/tpl/rdma_devices.h"
#include "tools/tpl/reports.h"

namespace programs {
namespace {

constexpr char kInfoHelp[] = R"(Usage: tpl info [FLAGS]

Lists the transports, channels and devices that work on this host, the most
preferred first, and says why the others do not. Which of them a pipe takes
also depends on its peer: 'tpl ping' shows that.
)";

template <typename Backend>
std::vector<BackendReport> Survey(const tpl::Registry<Backend>& registry) {
  std::vector<BackendReport> reports;
  for (const auto& entry : registry.List()) {
    BackendReport report = {entry.name, entry.priority, entry.status};
    if constexpr (std::is_same_v<Backend, tpl::DeviceType>) {
      if (entry.status.ok() && entry.name != "cpu") {  // It takes no index.
        // A driver that loads may still fail to start.
        const auto devices = entry.backend->ListDevices();
        report.status = devices.status();
        if (devices.ok()) report.devices = *devices;
      }
    }
    reports.push_back(report);
  }
  return reports;
}

HostReport SurveyHost(const tpl::Context& context) {
  return {.transports = Survey(context.transports()),
          .cpu_channels = Survey(context.cpu_channels()),
          .cuda_channels = Survey(context.cuda_channels()),
          .device_types = Survey(context.device_types()),
          .rdma_devices = ListRdmaDevices()};
}

void PrintSection(const char* title,
                  const std::vector<BackendReport>& backends) {
  absl::PrintF("\n%s\n", title);
  if (backends.empty()) absl::PrintF("  none\n");
  for (const BackendReport& backend : backends) {
    absl::PrintF("  %-12s %s\n", backend.name,
                 backend.status.ok()
                     ? "available"
                     : "unavailable: " + tpl::MessageOf(backend.status));
    for (size_t index = 0; index < backend.devices.size(); ++index) {
      absl::PrintF("    %-10s %s\n",
                   absl::StrFormat("%s:%d", backend.name, index),
                   backend.devices[index]);
    }
  }
}

void PrintRdma(const HostReport& host) {
  if (host.rdma_devices.empty()) return;
  absl::PrintF("\nRDMA devices\n  %s\n",
               absl::StrJoin(host.rdma_devices, ", "));
  for (const BackendReport& channel : host.cpu_channels) {
    if (channel.name != "ucx" || channel.status.ok()) continue;
    absl::PrintF(
        "  Only the ucx channel can use them. Install UCX, and set TPL_UCX=on\n"
        "  at both ends. It does not encrypt: see docs/rdma.md.\n");
  }
}

void PrintInfo(const HostReport& host) {
  absl::PrintF("tensorpipe_like %s\n", TPL_VERSION_STRING);
  PrintSection("Transports", host.transports);
  PrintSection("CPU channels", host.cpu_channels);
  PrintSection("CUDA channels", host.cuda_channels);
  PrintSection("Devices", host.device_types);
  PrintRdma(host);
}

}  // namespace

int InfoCommand(int argc, char** argv) {
  bool json = false;
  CommandLine command_line("tpl info", kInfoHelp);
  command_line.AddSwitch("--json", "Print JSON.", json);
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    TPL_RETURN_IF_ERROR(ExpectOperands(operands, {}));
    TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
    (json ? PrintInfoJson : PrintInfo)(SurveyHost(context));
    return absl::OkStatus();
  });
}

}  // namespace programs
