#include <sys/socket.h>

#include <cstring>

#include "gtest/gtest.h"
#include "tests/wire/streams.h"

namespace tensorpipe_like::test::wire {
namespace {

// Bytes, with room for one descriptor.
struct SocketMessage {
  SocketMessage(char* data, size_t size) : bytes{data, size} {
    header.msg_iov = &bytes;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof(control);
  }

  iovec bytes;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {};
};

}  // namespace

void SocketStream::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0) return;
    bytes.remove_prefix(count);
  }
}

std::string SocketStream::Read(size_t size) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    SocketMessage message(&bytes[done], size - done);
    const ssize_t count =
        recvmsg(socket_.get(), &message.header, MSG_CMSG_CLOEXEC);
    if (count <= 0) return bytes.substr(0, done);
    done += count;
    if (cmsghdr* const rights = CMSG_FIRSTHDR(&message.header)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
      fds_.emplace_back(fd);
    }
  }
  return bytes;
}

void SocketStream::PassFd(int fd) {
  char zero = 0;
  SocketMessage message(&zero, 1);
  cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(fd));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  EXPECT_EQ(sendmsg(socket_.get(), &message.header, MSG_NOSIGNAL), 1);
}

int SocketStream::AwaitFd(size_t number) {
  while (fds_.size() <= number) {
    if (Read(1) != std::string(1, '\0')) return -1;
  }
  return fds_[number].get();
}

}  // namespace tensorpipe_like::test::wire
