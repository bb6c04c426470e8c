#ifndef TRANSPORTS_TCP_TCP_TRANSPORT_H_
#define TRANSPORTS_TCP_TCP_TRANSPORT_H_

#include <memory>

#include "tensorpipe_like/transport.h"

namespace tensorpipe_like::tcp {

// TCP over IPv4 and IPv6. Addresses are HOST:PORT.
std::shared_ptr<Transport> NewTransport();

}  // namespace tensorpipe_like::tcp

#endif  // TRANSPORTS_TCP_TCP_TRANSPORT_H_
