#ifndef TENSORPIPE_CHANNEL_BASIC_FACTORY_H_
#define TENSORPIPE_CHANNEL_BASIC_FACTORY_H_

#include <memory>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::channel::basic {

// CPU to CPU, on the pipe's own connection.
TENSORPIPE_EXPORT std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::basic

#endif  // TENSORPIPE_CHANNEL_BASIC_FACTORY_H_
