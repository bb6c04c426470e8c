#ifndef TENSORPIPE_TRANSPORT_SHM_FACTORY_H_
#define TENSORPIPE_TRANSPORT_SHM_FACTORY_H_

#include <memory>

#include "tensorpipe/common/export.h"
#include "tensorpipe/transport/context.h"

namespace tensorpipe::transport::shm {

// Shared memory between one user's processes. An address is any name.
TENSORPIPE_EXPORT std::shared_ptr<Context> create();

}  // namespace tensorpipe::transport::shm

#endif  // TENSORPIPE_TRANSPORT_SHM_FACTORY_H_
