#include "transports/common/socket_acceptor.h"

#include <sys/socket.h>

#include <cerrno>
#include <climits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::sockets {
namespace {

constexpr int kAcceptsPerTurn = 64;

// Out of descriptors, the socket stays readable, and watching it would spin.
constexpr absl::Duration kPause = absl::Milliseconds(100);

class SocketAcceptor final : public Acceptor {
 public:
  SocketAcceptor(UniqueFd socket, ListenRequest request, Wrap wrap,
                 std::function<void()> on_close)
      : socket_(std::move(socket)),
        request_(std::move(request)),
        wrap_(std::move(wrap)),
        on_close_(std::move(on_close)) {}
  ~SocketAcceptor() override {
    watch_.reset();
    if (on_close_) on_close_();
    // Refuses connections even if a child of fork() holds the socket too.
    shutdown(socket_.get(), SHUT_RDWR);
  }

  std::string address() const override { return request_.address; }

  absl::Status Start() {
    // The kernel lowers the backlog to its limit.
    if (listen(socket_.get(), INT_MAX) != 0) return ErrnoError(errno, "listen");
    return WatchSocket();
  }

 private:
  absl::Status WatchSocket() {
    TPL_ASSIGN_OR_RETURN(
        watch_, request_.loop.WatchFd(socket_.get(), [this] { AcceptSome(); }));
    return absl::OkStatus();
  }

  void AcceptSome() {
    for (int i = 0; i < kAcceptsPerTurn; ++i) {
      UniqueFd accepted(accept4(socket_.get(), nullptr, nullptr,
                                SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!accepted.valid()) {
        if (errno == ECONNABORTED || errno == EINTR) continue;
        if (errno != EAGAIN) Pause(ErrnoError(errno, "accept"));
        return;
      }
      paused_before_ = false;
      auto connection = wrap_(request_.loop, std::move(accepted));
      if (connection.ok()) {
        request_.on_connection(*std::move(connection));
      } else {
        Log(absl::IsUnavailable(connection.status()) ? LogLevel::kDebug
                                                     : LogLevel::kWarning,
            connection.status());
      }
    }
  }

  void Pause(const absl::Status& reason) {
    if (!std::exchange(paused_before_, true)) Log(LogLevel::kWarning, reason);
    watch_ = request_.loop.After(kPause, [this] {
      if (const absl::Status status = WatchSocket(); !status.ok())
        Pause(status);
    });
  }

  void Log(LogLevel level, const absl::Status& reason) const {
    request_.loop.Log(
        level, absl::StrCat("cannot take a connection at ", request_.address,
                            ": ", reason.message()));
  }

  UniqueFd socket_;
  ListenRequest request_;
  Wrap wrap_;
  std::function<void()> on_close_;
  std::unique_ptr<Watch> watch_;
  bool paused_before_ = false;
};

}  // namespace

absl::StatusOr<UniqueFd> NewSocket(int family) {
  UniqueFd fd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd.valid()) return ErrnoError(errno, "socket");
  return fd;
}

absl::StatusOr<std::unique_ptr<Acceptor>> StartAccepting(
    UniqueFd socket, ListenRequest request, Wrap wrap,
    std::function<void()> on_close) {
  auto acceptor =
      std::make_unique<SocketAcceptor>(std::move(socket), std::move(request),
                                       std::move(wrap), std::move(on_close));
  TPL_RETURN_IF_ERROR(acceptor->Start());
  return acceptor;
}

}  // namespace tensorpipe_like::sockets
