#ifndef TENSORPIPE_CHANNEL_CUDA_XTH_FACTORY_H_
#define TENSORPIPE_CHANNEL_CUDA_XTH_FACTORY_H_

#include <memory>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::channel::cuda_xth {

// GPU to GPU within one process.
TENSORPIPE_EXPORT std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::cuda_xth

#endif  // TENSORPIPE_CHANNEL_CUDA_XTH_FACTORY_H_
