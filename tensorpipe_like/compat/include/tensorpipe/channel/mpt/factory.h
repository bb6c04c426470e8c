#ifndef TENSORPIPE_CHANNEL_MPT_FACTORY_H_
#define TENSORPIPE_CHANNEL_MPT_FACTORY_H_

#include <memory>
#include <vector>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/common/export.h"
#include "tensorpipe/transport/context.h"

namespace tensorpipe::channel::mpt {

// CPU to CPU over several connections. They go to the pipe's own listener, so
// it keeps neither argument.
TENSORPIPE_EXPORT std::shared_ptr<Context> create(
    std::vector<std::shared_ptr<transport::Context>> contexts,
    std::vector<std::shared_ptr<transport::Listener>> listeners);

}  // namespace tensorpipe::channel::mpt

#endif  // TENSORPIPE_CHANNEL_MPT_FACTORY_H_
