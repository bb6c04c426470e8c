#ifndef TENSORPIPE_CHANNEL_CUDA_BASIC_FACTORY_H_
#define TENSORPIPE_CHANNEL_CUDA_BASIC_FACTORY_H_

#include <memory>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::channel::cuda_basic {

// To or from a GPU, through host memory and the pipe's own connection. So it
// does not use `cpu_channel`.
TENSORPIPE_EXPORT std::shared_ptr<Context> create(
    std::shared_ptr<Context> cpu_channel);

}  // namespace tensorpipe::channel::cuda_basic

#endif  // TENSORPIPE_CHANNEL_CUDA_BASIC_FACTORY_H_
