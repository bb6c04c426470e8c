#include "examples/common/pipe_flags.h"

#include <vector>

#include "absl/strings/str_split.h"
#include "examples/common/peer_process.h"
#include "examples/common/units.h"

namespace programs {
namespace {

CommandLine::Setter StoreIn(std::string& target) {
  return [&target](const std::string& value) {
    target = value;
    return absl::OkStatus();
  };
}

// The library checks the names, since only it knows its back ends.
CommandLine::Setter AppendTo(std::vector<std::string>& names) {
  return [&names](const std::string& list) {
    for (const absl::string_view name : absl::StrSplit(list, ',')) {
      names.emplace_back(name);
    }
    return absl::OkStatus();
  };
}

}  // namespace

void PipeFlags::AddEndFlags(CommandLine& command_line) {
  command_line.Add("--listen URL",
                   "Run only the listening end, at tcp://HOST:PORT or "
                   "shm://NAME. Port 0 takes a free one.",
                   StoreIn(listen_url));
  command_line.Add("--connect URL", "Run only the connecting end.",
                   StoreIn(connect_url));
}

void PipeFlags::AddConnectFlags(CommandLine& command_line) {
  command_line.AddValue(
      "--timeout SECONDS",
      "How long to wait for a connection, and for the peer's first answer. "
      "Default: 60.",
      timeout, ParseSeconds);
  command_line.AddSwitch(
      "--wait", "Keep trying, up to the timeout, while nobody listens.", wait);
}

void PipeFlags::AddPathFlags(CommandLine& command_line) {
  command_line.Add("--require PATHS",
                   "Use these transports or channels and no others of their "
                   "kind, such as \"shm,cma\". 'tpl info' lists them.",
                   AppendTo(paths.require));
  command_line.Add("--forbid PATHS", "Never use these transports or channels.",
                   AppendTo(paths.forbid));
}

void PipeFlags::AddDeviceFlag(CommandLine& command_line) {
  command_line.AddValue(
      "--device DEVICE",
      "Where this end keeps its tensors: cpu, cuda or cuda:N. Default: cpu.",
      device, tpl::Device::Parse);
}

void PipeFlags::AddPeerDeviceFlag(CommandLine& command_line) {
  command_line.AddValue("--peer-device DEVICE",
                        "Where the other end does, if this command runs both. "
                        "Default: as --device.",
                        peer_device, tpl::Device::Parse);
}

absl::Status PipeFlags::Check() const {
  if (!listen_url.empty() && !connect_url.empty()) {
    return absl::InvalidArgumentError(
        "give --listen or --connect, or neither to run both ends");
  }
  if (peer_device && !(listen_url.empty() && connect_url.empty())) {
    return absl::InvalidArgumentError(
        "--peer-device is for running both ends: give the other end --device");
  }
  return absl::OkStatus();
}

PipeFlags PipeFlags::ForPeerProcess() const {
  PipeFlags peer = *this;
  peer.listen_url = kLoopbackUrl;
  peer.device = peer_device.value_or(device);
  peer.peer_device.reset();
  return peer;
}

}  // namespace programs
