#include "channels/cpu/mapped/mapped_channel.h"

#include "channels/common/mapped_lanes.h"

namespace tensorpipe_like::channels {
namespace {

constexpr size_t kMappedChunkBytes = size_t{1} << 20;

class MappedChannel final : public Channel {
 public:
  ChannelTraits traits() const override {
    return {.confidential = true, .needs_shared_block = true};
  }

  absl::StatusOr<std::unique_ptr<Lane>> OpenReceiver(
      const LaneRequest& request) override {
    return OpenMappedReceiver(request, kMappedChunkBytes);
  }

  absl::StatusOr<std::unique_ptr<Lane>> OpenSender(
      const LaneRequest& request) override {
    return OpenMappedSender(request);
  }
};

}  // namespace

std::shared_ptr<Channel> NewMappedChannel() {
  return std::make_shared<MappedChannel>();
}

}  // namespace tensorpipe_like::channels
