#include "tests/hosts/traffic.h"

#include <memory>
#include <utility>

#include "tensorpipe_like/channel.h"
#include "tensorpipe_like/status_macros.h"
#include "tests/support/or_die.h"

namespace tensorpipe_like::test {
namespace {

class AtAnySize final : public Channel {
 public:
  explicit AtAnySize(std::shared_ptr<Channel> channel)
      : channel_(std::move(channel)) {}

  absl::StatusOr<std::unique_ptr<Lane>> OpenReceiver(
      const LaneRequest& request) override {
    return channel_->OpenReceiver(request);
  }
  absl::StatusOr<std::unique_ptr<Lane>> OpenSender(
      const LaneRequest& request) override {
    return channel_->OpenSender(request);
  }

 private:
  const std::shared_ptr<Channel> channel_;
};

}  // namespace

Context QuietContext(ContextOptions options) {
  if (!options.log_sink) options.log_sink = [](const LogRecord&) {};
  return OrDie(Context::Create(options));
}

void PreferPulls(const Context& context) {
  const ChannelRegistry channels = context.cpu_channels();
  OrDie(channels.Register(
      "pull", 1000, std::make_shared<AtAnySize>(OrDie(channels.Find("cma")))));
}

absl::StatusOr<Pipe> ConnectToPeer(Side& side, const Context& context,
                                   const std::string& url,
                                   const PathPolicy& paths) {
  if (side.is_local()) return context.Connect(side.Hear(), {.paths = paths});
  TPL_ASSIGN_OR_RETURN(const Listener listener,
                       context.Listen(url, {.paths = paths}));
  side.Tell(listener.url());
  return listener.Accept({.timeout = ConnectOptions().timeout});
}

absl::Status Exchange(const Side& side, const Pipe& pipe,
                      const TestMemory& memory, size_t size) {
  const TestBuffer source = memory.New(size, side.is_local() ? 1 : 2);
  const TestBuffer target = memory.New(size);
  const Operation send = pipe.AsyncSend({.tensors = {source.tensor()}});
  absl::Status status = pipe.ReceiveInto({target.tensor()}).status();
  if (!status.ok()) send.Cancel();
  status.Update(send.Wait());
  return status.ok() ? target.Holds(side.is_local() ? 2 : 1) : status;
}

std::string Refusal(const PipeInfo& info, std::string_view transport) {
  for (const RefusedTransport& each : info.refused_transports) {
    if (each.name == transport) return each.reason;
  }
  return "";
}

std::string Refusal(const TrafficInfo& traffic, std::string_view channel) {
  for (const ChannelInfo& each : traffic.channels) {
    if (each.name == channel && !each.usable) return each.detail;
  }
  return "";
}

}  // namespace tensorpipe_like::test
