#include "benchmarks/load/bare_echo.h"

#include <sys/socket.h>

#include <cerrno>

#include "benchmarks/common/loopback_socket.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

namespace tpl = tensorpipe_like;

bool SendWord(const tpl::UniqueFd& fd, uint64_t word) {
  return send(fd.get(), &word, sizeof word, MSG_NOSIGNAL) == sizeof word;
}

bool ReceiveWord(const tpl::UniqueFd& fd, uint64_t& word) {
  return recv(fd.get(), &word, sizeof word, MSG_WAITALL) == sizeof word;
}

}  // namespace

absl::Status ServeBareEchoes(const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(const UniqueFd client, AcceptOnLoopback(announce));
  for (uint64_t word = 0; ReceiveWord(client, word);) {
    if (!SendWord(client, word)) return tpl::ErrnoError(errno, "send");
  }
  return absl::OkStatus();
}

absl::Status BareEchoClient::Connect(const std::string& url) {
  TPL_ASSIGN_OR_RETURN(socket_, ConnectToLoopback(url));
  return absl::OkStatus();
}

absl::Status BareEchoClient::Echo() {
  uint64_t answer = 0;
  return SendWord(socket_, ++request_) && ReceiveWord(socket_, answer) &&
                 answer == request_
             ? absl::OkStatus()
             : absl::DataLossError("the bare socket lost an echo");
}

}  // namespace programs
