#include "benchmarks/load/bare_echo.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>

#include "tensorpipe_like/errors.h"

namespace programs {
namespace {

namespace tpl = tensorpipe_like;

sockaddr_in LoopbackAddress(uint16_t port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(port),
          .sin_addr = {htonl(INADDR_LOOPBACK)},
          .sin_zero = {}};
}

bool SetNoDelay(const tpl::UniqueFd& fd) {
  const int on = 1;
  return setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0;
}

bool SendWord(const tpl::UniqueFd& fd, uint64_t word) {
  return send(fd.get(), &word, sizeof word, MSG_NOSIGNAL) == sizeof word;
}

bool ReceiveWord(const tpl::UniqueFd& fd, uint64_t& word) {
  return recv(fd.get(), &word, sizeof word, MSG_WAITALL) == sizeof word;
}

}  // namespace

absl::Status ServeBareEchoes(const Announce& announce) {
  const tpl::UniqueFd door(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = LoopbackAddress(0);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(door.get(), generic, size) != 0 || listen(door.get(), 1) != 0 ||
      getsockname(door.get(), generic, &size) != 0) {
    return tpl::ErrnoError(errno, "cannot listen");
  }
  announce(std::to_string(ntohs(address.sin_port)));
  const tpl::UniqueFd client(accept(door.get(), nullptr, nullptr));
  if (!SetNoDelay(client)) return tpl::ErrnoError(errno, "cannot accept");
  for (uint64_t word = 0; ReceiveWord(client, word);) {
    if (!SendWord(client, word)) return tpl::ErrnoError(errno, "send");
  }
  return absl::OkStatus();
}

absl::Status BareEchoClient::Connect(const std::string& port) {
  socket_ = tpl::UniqueFd(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address = LoopbackAddress(std::stoi(port));
  const auto* const generic = reinterpret_cast<const sockaddr*>(&address);
  return connect(socket_.get(), generic, sizeof address) == 0 &&
                 SetNoDelay(socket_)
             ? absl::OkStatus()
             : tpl::ErrnoError(errno, "cannot connect");
}

absl::Status BareEchoClient::Echo() {
  uint64_t answer = 0;
  return SendWord(socket_, ++request_) && ReceiveWord(socket_, answer) &&
                 answer == request_
             ? absl::OkStatus()
             : absl::DataLossError("the bare socket lost an echo");
}

}  // namespace programs
