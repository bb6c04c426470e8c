#ifndef CHANNELS_CPU_BASIC_BASIC_CHANNEL_H_
#define CHANNELS_CPU_BASIC_BASIC_CHANNEL_H_

#include <memory>

#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::channels {

// Chunks on the pipe's own connection. It works with any peer.
std::shared_ptr<Channel> NewBasicChannel();

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CPU_BASIC_BASIC_CHANNEL_H_
