#ifndef TENSORPIPE_CHANNEL_CUDA_IPC_FACTORY_H_
#define TENSORPIPE_CHANNEL_CUDA_IPC_FACTORY_H_

#include <memory>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::channel::cuda_ipc {

// GPU to GPU on one host.
TENSORPIPE_EXPORT std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::cuda_ipc

#endif  // TENSORPIPE_CHANNEL_CUDA_IPC_FACTORY_H_
