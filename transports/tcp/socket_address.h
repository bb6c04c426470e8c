#ifndef TRANSPORTS_TCP_SOCKET_ADDRESS_H_
#define TRANSPORTS_TCP_SOCKET_ADDRESS_H_

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorpipe_like::tcp {

struct SocketAddress {
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&storage);
  }

  // Such as "10.0.0.1:7000" or "[::1]:7000".
  std::string ToString() const;

  bool IsLoopback() const;
  bool IsLinkLocal() const;

  // An IPv6 link-local address is of no use without its interface.
  absl::Status CheckZone() const;

  sockaddr_storage storage = {};
  socklen_t size = sizeof storage;
};

// The host of HOST:PORT, without brackets or an IPv6 zone, unless it is
// malformed.
std::optional<std::string> HostPart(std::string_view address);

enum class Names { kRefuse, kLookUp };

// The addresses of HOST:PORT, of which there is at least one. kInvalidArgument
// if it is malformed, and kUnavailable if the host is a name that has none or
// is refused. It may block only with kLookUp.
absl::StatusOr<std::vector<SocketAddress>> Resolve(std::string_view address,
                                                   Names names);

}  // namespace tensorpipe_like::tcp

#endif  // TRANSPORTS_TCP_SOCKET_ADDRESS_H_
