#ifndef TRANSPORTS_SHM_SHM_CONNECTION_H_
#define TRANSPORTS_SHM_SHM_CONNECTION_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "tensorpipe_like/transport.h"

namespace tensorpipe_like::shm {

// Tries to connect a socket. False means that the listener's queue is full.
using Dial = std::function<absl::StatusOr<bool>(int socket)>;

// `socket` is a new, non-blocking Unix socket. The connection goes on dialling
// for as long as the queue is full.
absl::StatusOr<std::unique_ptr<Connection>> NewDialledConnection(
    EventLoop& loop, UniqueFd socket, Dial dial);

// `socket` is non-blocking. If this fails, the peer is told why.
absl::StatusOr<std::unique_ptr<Connection>> NewAcceptedConnection(
    EventLoop& loop, UniqueFd socket);

}  // namespace tensorpipe_like::shm

#endif  // TRANSPORTS_SHM_SHM_CONNECTION_H_
