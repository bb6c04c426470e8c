#ifndef TENSORPIPE_TRANSPORT_UV_FACTORY_H_
#define TENSORPIPE_TRANSPORT_UV_FACTORY_H_

#include <memory>

#include "tensorpipe/common/export.h"
#include "tensorpipe/transport/context.h"

namespace tensorpipe::transport::uv {

// TCP. Addresses are HOST, HOST:PORT, [IPv6] or [IPv6]:PORT.
TENSORPIPE_EXPORT std::shared_ptr<Context> create();

}  // namespace tensorpipe::transport::uv

#endif  // TENSORPIPE_TRANSPORT_UV_FACTORY_H_
