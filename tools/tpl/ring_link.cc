#include "tools/tpl/ring_link.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <thread>

#include "tensorpipe_like/errors.h"

namespace programs {
namespace {

constexpr uint64_t kSpinsPerCheck = 4096;

// A size, with room for one descriptor. It points into itself.
struct SlotsPacket {
  SlotsPacket() {
    header.msg_iov = &payload;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  SlotsPacket(const SlotsPacket&) = delete;
  SlotsPacket& operator=(const SlotsPacket&) = delete;

  size_t bytes = 0;
  iovec payload = {&bytes, sizeof(bytes)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header = {};
};

absl::Status OtherEndIsGone() {
  return tpl::MakeError(absl::StatusCode::kUnavailable, tpl::Cause::kPeerLost,
                        "the other end of the ring is gone");
}

}  // namespace

absl::StatusOr<std::pair<RingLink, RingLink>> RingLink::NewPair() {
  std::array<int, 2> fds = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    return tpl::ErrnoError(errno, "socketpair");
  }
  std::pair<RingLink, RingLink> ends;
  ends.first.socket_ = tpl::UniqueFd(fds[0]);
  ends.second.socket_ = tpl::UniqueFd(fds[1]);

  void* page = mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return tpl::ErrnoError(errno, "mmap");
  ends.first.counters_ = {
      std::construct_at(static_cast<Counters*>(page)),
      [](Counters* counters) { munmap(counters, sizeof(Counters)); }};
  ends.second.counters_ = ends.first.counters_;
  return ends;
}

absl::Status RingLink::SendSlots(const tpl::SharedMemory& slots) const {
  SlotsPacket packet;
  packet.bytes = slots.bytes;
  const int fd = slots.fd.get();
  cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(fd));
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  const ssize_t sent =
      TEMP_FAILURE_RETRY(sendmsg(socket_.get(), &packet.header, MSG_NOSIGNAL));
  return sent < 0 ? tpl::ErrnoError(errno, "sendmsg") : absl::OkStatus();
}

absl::StatusOr<tpl::SharedMemory> RingLink::ReceiveSlots() const {
  SlotsPacket packet;
  const ssize_t received = TEMP_FAILURE_RETRY(
      recvmsg(socket_.get(), &packet.header, MSG_CMSG_CLOEXEC));
  if (received < 0) return tpl::ErrnoError(errno, "recvmsg");
  if (received == 0) return OtherEndIsGone();
  const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  if (rights == nullptr) {
    return absl::ResourceExhaustedError("no descriptor is free for the slots");
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
  return tpl::SharedMemory{nullptr, packet.bytes, tpl::UniqueFd(fd)};
}

absl::Status RingLink::Spin() {
  if (++spins_ % kSpinsPerCheck != 0) return absl::OkStatus();
  std::this_thread::yield();
  pollfd hang_up = {.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
  return poll(&hang_up, 1, 0) > 0 ? OtherEndIsGone() : absl::OkStatus();
}

}  // namespace programs
