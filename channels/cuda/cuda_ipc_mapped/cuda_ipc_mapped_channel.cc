#include "channels/cuda/cuda_ipc_mapped/cuda_ipc_mapped_channel.h"

#include <utility>

#include "channels/common/gpu_route.h"
#include "channels/common/mapped_lanes.h"
#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::channels {
namespace {

class CudaIpcMappedChannel final : public Channel {
 public:
  explicit CudaIpcMappedChannel(std::shared_ptr<DeviceType> cuda)
      : cuda_(std::move(cuda)) {}

  absl::Status Check() override { return cuda_->Check(); }

  ChannelTraits traits() const override {
    return {.confidential = true, .needs_shared_block = true};
  }

  absl::StatusOr<std::unique_ptr<Lane>> OpenReceiver(
      const LaneRequest& request) override {
    TPL_RETURN_IF_ERROR(CheckBothAreGpus(request.route));
    return OpenMappedReceiver(request, kGpuToGpuChunkBytes);
  }

  absl::StatusOr<std::unique_ptr<Lane>> OpenSender(
      const LaneRequest& request) override {
    TPL_RETURN_IF_ERROR(CheckBothAreGpus(request.route));
    return OpenMappedSender(request);
  }

 private:
  const std::shared_ptr<DeviceType> cuda_;
};

}  // namespace

std::shared_ptr<Channel> NewCudaIpcMappedChannel(
    std::shared_ptr<DeviceType> cuda) {
  return std::make_shared<CudaIpcMappedChannel>(std::move(cuda));
}

}  // namespace tensorpipe_like::channels
