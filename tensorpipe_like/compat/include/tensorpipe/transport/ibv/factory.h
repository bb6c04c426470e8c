#ifndef TENSORPIPE_TRANSPORT_IBV_FACTORY_H_
#define TENSORPIPE_TRANSPORT_IBV_FACTORY_H_

#include <memory>

#include "tensorpipe/common/export.h"
#include "tensorpipe/transport/context.h"

namespace tensorpipe::transport::ibv {

// TCP for control, and UCX for the bulk bytes. It is viable if UCX loads, and
// there is an RDMA device or TPL_UCX is on.
TENSORPIPE_EXPORT std::shared_ptr<Context> create();

}  // namespace tensorpipe::transport::ibv

#endif  // TENSORPIPE_TRANSPORT_IBV_FACTORY_H_
