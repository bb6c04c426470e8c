#ifndef CHANNELS_CUDA_CUDA_IPC_MAPPED_CUDA_IPC_MAPPED_CHANNEL_H_
#define CHANNELS_CUDA_CUDA_IPC_MAPPED_CUDA_IPC_MAPPED_CHANNEL_H_

#include <memory>

#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::channels {

// CUDA IPC in one copy, from a peer's Context::Allocate() on this host.
std::shared_ptr<Channel> NewCudaIpcMappedChannel(
    std::shared_ptr<DeviceType> cuda);

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CUDA_CUDA_IPC_MAPPED_CUDA_IPC_MAPPED_CHANNEL_H_
