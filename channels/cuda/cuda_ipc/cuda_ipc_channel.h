#ifndef CHANNELS_CUDA_CUDA_IPC_CUDA_IPC_CHANNEL_H_
#define CHANNELS_CUDA_CUDA_IPC_CUDA_IPC_CHANNEL_H_

#include <memory>

#include "tensorpipe_like/channel.h"
#include "tensorpipe_like/cuda/cuda_device_type.h"

namespace tensorpipe_like::channels {

// Chunks through a ring in the sender's GPU memory, which the receiver maps.
// The program's own allocations are never shared, so any allocator will do.
std::shared_ptr<Channel> NewCudaIpcChannel(
    std::shared_ptr<cuda::CudaDeviceType> cuda);

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CUDA_CUDA_IPC_CUDA_IPC_CHANNEL_H_
