// This host's own addresses.
#ifndef TRANSPORTS_TCP_INTERFACES_H_
#define TRANSPORTS_TCP_INTERFACES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "transports/tcp/socket_address.h"

namespace tensorpipe_like::tcp {

struct InterfaceAddress {
  std::string interface;
  SocketAddress address;  // With port 0.
};

// Those of the interfaces that are up, with the likeliest to be reachable
// first and loopback last. IPv6 link-local ones are left out, since another
// host would have to add an interface of its own.
absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses();

}  // namespace tensorpipe_like::tcp

#endif  // TRANSPORTS_TCP_INTERFACES_H_
