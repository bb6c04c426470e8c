#ifndef CHANNELS_CPU_MAPPED_MAPPED_CHANNEL_H_
#define CHANNELS_CPU_MAPPED_MAPPED_CHANNEL_H_

#include <memory>

#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::channels {

// One copy, from a peer's Context::Allocate() on this host.
std::shared_ptr<Channel> NewMappedChannel();

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CPU_MAPPED_MAPPED_CHANNEL_H_
