// Timed sends to a process that receives into its own memory and acknowledges.
#ifndef BENCHMARKS_LOAD_SINK_H_
#define BENCHMARKS_LOAD_SINK_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "benchmarks/load/payload.h"
#include "benchmarks/load/setting.h"
#include "examples/common/peer_process.h"

namespace programs {

// The process ends when its one pipe has been closed.
absl::StatusOr<PeerProcess> StartSink(const PayloadShape& shape);

class SinkClient {
 public:
  using Meanwhile = std::function<void(const tpl::Operation& send)>;

  explicit SinkClient(const PayloadShape& shape);

  // Also sends once, to warm up.
  absl::Status Connect(const Setting& setting, const std::string& url);

  // The time until the sink has the message. `meanwhile` runs between
  // AsyncSend() and Wait().
  absl::StatusOr<absl::Duration> TimeSend(const Meanwhile& meanwhile = {});

  std::string channels() const { return ChannelsOf(pipe_); }

 private:
  Payload payload_;
  tpl::Context context_;
  tpl::Pipe pipe_;
};

}  // namespace programs

#endif  // BENCHMARKS_LOAD_SINK_H_
