#ifndef CHANNELS_CPU_XTH_XTH_CHANNEL_H_
#define CHANNELS_CPU_XTH_XTH_CHANNEL_H_

#include <memory>

#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::channels {

// One copy between two contexts of the same process.
std::shared_ptr<Channel> NewXthChannel();

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CPU_XTH_XTH_CHANNEL_H_
