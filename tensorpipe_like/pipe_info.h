// What Pipe::Describe() reports. All are value types.
#ifndef TENSORPIPE_LIKE_PIPE_INFO_H_
#define TENSORPIPE_LIKE_PIPE_INFO_H_

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tensorpipe_like/device.h"

namespace tensorpipe_like {

struct RefusedTransport {
  std::string name = {};
  std::string reason = {};
};

// The result of trying one channel between two devices.
struct ChannelInfo {
  std::string name = {};
  Device source = {};
  Device target = {};
  bool usable = false;
  std::string detail = {};  // Why it is not usable, or a remark if it is.

  // A tensor takes the first usable channel whose `min_bytes` it reaches, or
  // else the first usable one.
  size_t min_bytes = 0;

  uint64_t transfers = 0;  // One for each message that it had a part in.
  uint64_t bytes = 0;
};

// One direction of a pipe.
struct TrafficInfo {
  uint64_t messages = 0;      // Sent, or handed to the program.
  uint64_t inline_bytes = 0;  // Tensor data that rode with its descriptor.
  size_t pending_operations = 0;

  // In order of preference for each pair of devices. CPU channels are tried
  // when the pipe opens, and others when a tensor first needs them.
  std::vector<ChannelInfo> channels = {};
};

struct PipeInfo {
  std::string peer_name = {};
  std::string peer_address = {};
  absl::Status state = {};  // OK while the pipe is open, else why it ended.
  uint32_t wire_version = 0;
  std::string transport = {};
  std::vector<RefusedTransport> refused_transports = {};
  TrafficInfo sent = {};
  TrafficInfo received = {};

  // Several lines for people to read. The layout may change.
  std::string ToString() const;
};

std::ostream& operator<<(std::ostream& out, const PipeInfo& info);

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_PIPE_INFO_H_
