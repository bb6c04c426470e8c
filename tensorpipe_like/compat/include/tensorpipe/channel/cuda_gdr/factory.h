#ifndef TENSORPIPE_CHANNEL_CUDA_GDR_FACTORY_H_
#define TENSORPIPE_CHANNEL_CUDA_GDR_FACTORY_H_

#include <memory>
#include <string>
#include <vector>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/common/export.h"
#include "tensorpipe/common/optional.h"

namespace tensorpipe::channel::cuda_gdr {

// GPU to GPU through UCX, which chooses the NICs by itself. It is viable where
// both transport::ibv and CUDA are.
TENSORPIPE_EXPORT std::shared_ptr<Context> create(
    optional<std::vector<std::string>> nic_of_each_gpu = nullopt);

}  // namespace tensorpipe::channel::cuda_gdr

#endif  // TENSORPIPE_CHANNEL_CUDA_GDR_FACTORY_H_
