#ifndef TRANSPORTS_SHM_PEER_SOCKET_H_
#define TRANSPORTS_SHM_PEER_SOCKET_H_

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorpipe_like/unique_fd.h"

namespace tensorpipe_like::shm {

// The Unix socket beside a pair of rings. Its bytes mean nothing: they wake the
// peer, and carry descriptors.
class PeerSocket {
 public:
  explicit PeerSocket(UniqueFd socket) : socket_(std::move(socket)) {}
  ~PeerSocket();

  int fd() const { return socket_.get(); }

  // The peer's pid, or 0 if this namespace has none for it. kPermissionDenied
  // if it runs as another user, since abstract sockets have no permissions.
  absl::StatusOr<pid_t> IdentifyPeer() const;

  // Readable once the peer has died, even if a child of it keeps the socket
  // open. Invalid where the kernel cannot give one.
  UniqueFd OpenPeerPidfd(pid_t pid) const;

  void RingDoorbell() const;
  absl::StatusOr<uint64_t> SendFd(int fd);

  // Takes in what has come. An error means that the peer is gone.
  absl::Status Drain();

  // Among the descriptors that Drain() has taken in.
  bool HasFd(uint64_t ticket) const { return ticket < fds_received_; }
  absl::StatusOr<UniqueFd> TakeFd(uint64_t ticket);

 private:
  UniqueFd socket_;
  uint64_t fds_sent_ = 0;
  uint64_t fds_received_ = 0;
  std::deque<UniqueFd> fds_;  // The last that were received.
};

}  // namespace tensorpipe_like::shm

#endif  // TRANSPORTS_SHM_PEER_SOCKET_H_
