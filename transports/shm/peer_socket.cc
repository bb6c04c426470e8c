#include "transports/shm/peer_socket.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::shm {
namespace {

constexpr int kSoPeerPidfd = 77;  // Linux 6.5, which older headers lack.
constexpr size_t kMaxHeldFds = 64;
constexpr int kReadsPerDrain = 2 * kMaxHeldFds;

// The arguments of sendmsg() or recvmsg() for some bytes and one descriptor.
struct FdMessage {
  explicit FdMessage(size_t size) : vector{bytes.data(), size} {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  std::array<char, 64> bytes = {};
  iovec vector;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header = {};
};

}  // namespace

// Tells the peer even if a child of fork() holds the socket too.
PeerSocket::~PeerSocket() { shutdown(fd(), SHUT_RDWR); }

absl::StatusOr<pid_t> PeerSocket::IdentifyPeer() const {
  ucred peer = {};
  socklen_t size = sizeof peer;
  if (getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return ErrnoError(errno, "SO_PEERCRED");
  }
  if (peer.uid == geteuid()) return peer.pid;
  return absl::PermissionDeniedError(absl::StrCat(
      "the peer runs as user ", peer.uid, ", and this process as ", geteuid()));
}

UniqueFd PeerSocket::OpenPeerPidfd(pid_t pid) const {
  int pidfd = -1;
  socklen_t size = sizeof pidfd;
  if (getsockopt(fd(), SOL_SOCKET, kSoPeerPidfd, &pidfd, &size) != 0) {
    pidfd = errno == ENOPROTOOPT && pid > 0
                ? static_cast<int>(syscall(SYS_pidfd_open, pid, 0))
                : -1;
  }
  return UniqueFd(pidfd);
}

void PeerSocket::RingDoorbell() const {
  // If this fails, the peer is gone or has bytes to wake it already.
  const char byte = 0;
  send(fd(), &byte, 1, MSG_NOSIGNAL);
}

absl::StatusOr<uint64_t> PeerSocket::SendFd(int fd) {
  FdMessage message(1);
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof fd);
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  if (sendmsg(socket_.get(), &message.header, MSG_NOSIGNAL) != 1) {
    return ErrnoError(errno, "cannot pass a descriptor to the peer");
  }
  return fds_sent_++;
}

absl::Status PeerSocket::Drain() {
  for (int i = 0; i < kReadsPerDrain; ++i) {
    FdMessage message(sizeof FdMessage::bytes);
    const ssize_t count = recvmsg(fd(), &message.header, MSG_CMSG_CLOEXEC);
    if (count == 0) return absl::UnavailableError("the connection was closed");
    if (count < 0)
      return errno == EAGAIN ? absl::OkStatus() : ErrnoError(errno, "shm");

    int received = -1;
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
        rights->cmsg_len == CMSG_LEN(sizeof received)) {
      std::memcpy(&received, CMSG_DATA(rights), sizeof received);
    }
    // One that the kernel had to drop still uses up its ticket.
    if (received >= 0 || (message.header.msg_flags & MSG_CTRUNC) != 0) {
      fds_.emplace_back(received);
      ++fds_received_;
      if (fds_.size() > kMaxHeldFds) fds_.pop_front();
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> PeerSocket::TakeFd(uint64_t ticket) {
  if (!HasFd(ticket) || fds_received_ - ticket > fds_.size()) {
    return absl::NotFoundError("the peer's descriptor has not come");
  }
  while (fds_.size() > fds_received_ - ticket) fds_.pop_front();
  UniqueFd fd = std::move(fds_.front());
  fds_.pop_front();
  if (fd.valid()) return fd;
  return ErrnoError(EMFILE, "cannot take the peer's descriptor");
}

}  // namespace tensorpipe_like::shm
