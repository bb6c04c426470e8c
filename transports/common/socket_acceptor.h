#ifndef TRANSPORTS_COMMON_SOCKET_ACCEPTOR_H_
#define TRANSPORTS_COMMON_SOCKET_ACCEPTOR_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tensorpipe_like/transport.h"

namespace tensorpipe_like::sockets {

// A non-blocking stream socket.
absl::StatusOr<UniqueFd> NewSocket(int family);

// Turns an accepted socket into a connection, or says why it is turned away.
using Wrap = std::function<absl::StatusOr<std::unique_ptr<Connection>>(
    EventLoop&, UniqueFd)>;

// Listens on a socket that is bound to `request.address`. `on_close`, if any,
// runs when the acceptor goes or cannot be made.
absl::StatusOr<std::unique_ptr<Acceptor>> StartAccepting(
    UniqueFd socket, ListenRequest request, Wrap wrap,
    std::function<void()> on_close = nullptr);

}  // namespace tensorpipe_like::sockets

#endif  // TRANSPORTS_COMMON_SOCKET_ACCEPTOR_H_
