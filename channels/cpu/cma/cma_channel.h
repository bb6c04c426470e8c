#ifndef CHANNELS_CPU_CMA_CMA_CHANNEL_H_
#define CHANNELS_CPU_CMA_CMA_CHANNEL_H_

#include <memory>

#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::channels {

// The receiver reads the sender's memory with process_vm_readv(): one copy, and
// no work for the sender. It needs ptrace rights over the peer.
std::shared_ptr<Channel> NewCmaChannel();

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CPU_CMA_CMA_CHANNEL_H_
