#ifndef CHANNELS_CUDA_CUDA_XTH_CUDA_XTH_CHANNEL_H_
#define CHANNELS_CUDA_CUDA_XTH_CUDA_XTH_CHANNEL_H_

#include <memory>

#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::channels {

// One device copy between two contexts of the same process.
std::shared_ptr<Channel> NewCudaXthChannel(std::shared_ptr<DeviceType> cuda);

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CUDA_CUDA_XTH_CUDA_XTH_CHANNEL_H_
