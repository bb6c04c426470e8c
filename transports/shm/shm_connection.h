#ifndef TRANSPORTS_SHM_SHM_CONNECTION_H_
#define TRANSPORTS_SHM_SHM_CONNECTION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "tensorpipe_like/transport.h"

namespace tensorpipe_like::shm {

// The connector makes the rings, and sends them as its first descriptor.
enum class Side { kConnector, kListener };

// `socket` is a connected, non-blocking Unix socket.
absl::StatusOr<std::unique_ptr<Connection>> NewConnection(EventLoop& loop,
                                                          UniqueFd socket,
                                                          Side side);

}  // namespace tensorpipe_like::shm

#endif  // TRANSPORTS_SHM_SHM_CONNECTION_H_
