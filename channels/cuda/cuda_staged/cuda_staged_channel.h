#ifndef CHANNELS_CUDA_CUDA_STAGED_CUDA_STAGED_CHANNEL_H_
#define CHANNELS_CUDA_CUDA_STAGED_CUDA_STAGED_CHANNEL_H_

#include <memory>

#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::channels {

// Chunks through pinned host memory and the pipe's own connection, with copies
// and transfers overlapped. It works between any two devices, so a host without
// CUDA has it too.
std::shared_ptr<Channel> NewCudaStagedChannel();

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CUDA_CUDA_STAGED_CUDA_STAGED_CHANNEL_H_
