#ifndef TENSORPIPE_CHANNEL_CMA_FACTORY_H_
#define TENSORPIPE_CHANNEL_CMA_FACTORY_H_

#include <memory>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::channel::cma {

// CPU to CPU on one host: the receiver reads the sender's memory.
TENSORPIPE_EXPORT std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::cma

#endif  // TENSORPIPE_CHANNEL_CMA_FACTORY_H_
