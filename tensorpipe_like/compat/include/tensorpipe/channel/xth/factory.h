#ifndef TENSORPIPE_CHANNEL_XTH_FACTORY_H_
#define TENSORPIPE_CHANNEL_XTH_FACTORY_H_

#include <memory>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::channel::xth {

// CPU to CPU within one process.
TENSORPIPE_EXPORT std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::xth

#endif  // TENSORPIPE_CHANNEL_XTH_FACTORY_H_
