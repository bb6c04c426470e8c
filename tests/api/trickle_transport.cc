#include "tests/api/trickle_transport.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tensorpipe_like/errors.h"

namespace tensorpipe_like::test {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// Calls bind() or connect(), with the name in the abstract namespace.
bool Attach(decltype(&connect) call, const UniqueFd& socket,
            const std::string& name) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  absl::StrCat("trickle-", getpid(), "-", name)
      .copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              sizeof(address)) == 0;
}

UniqueFd NewSocket() {
  return UniqueFd(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
}

class TrickleConnection : public Connection {
 public:
  TrickleConnection(EventLoop& loop, UniqueFd socket, absl::Status error = {})
      : socket_(std::move(socket)), error_(std::move(error)) {
    auto watch = loop.WatchFd(socket_.get(), [this] {
      if (wake_) wake_();
    });
    error_.Update(watch.status());
    if (watch.ok()) watch_ = *std::move(watch);
  }

  const ConnectionTraits& traits() const override { return traits_; }
  void SetWakeHandler(std::function<void()> wake) override {
    wake_ = std::move(wake);
  }

  absl::StatusOr<size_t> Read(Segments into) override {
    if (!error_.ok()) return error_;
    return BytesMoved(recv(socket_.get(), into[0].data, Ration(into), 0));
  }
  absl::StatusOr<size_t> Write(Segments from) override {
    if (!error_.ok()) return error_;
    return BytesMoved(
        send(socket_.get(), from[0].data, Ration(from), MSG_NOSIGNAL));
  }

  bool PrepareToWait(bool to_write) override {
    if (!error_.ok()) return false;
    if (to_write) watch_->AwaitWritable();
    return true;
  }

 private:
  size_t Ration(Segments segments) {
    return std::min(segments[0].size, 1 + calls_++ % 199);
  }

  static absl::StatusOr<size_t> BytesMoved(ssize_t result) {
    if (result > 0) return static_cast<size_t>(result);
    if (result == 0) return absl::UnavailableError("the stream has ended");
    if (errno == EAGAIN) return 0;
    return ErrnoError(errno, "trickling");
  }

  const ConnectionTraits traits_ = {.peer_address = "trickle"};
  UniqueFd socket_;
  absl::Status error_;
  std::function<void()> wake_;
  std::unique_ptr<FdWatch> watch_;
  size_t calls_ = 0;
};

class TrickleAcceptor : public Acceptor {
 public:
  explicit TrickleAcceptor(ListenRequest request)
      : request_(std::move(request)) {}

  absl::Status Open() {
    if (!Attach(bind, socket_, request_.address) ||
        listen(socket_.get(), SOMAXCONN) != 0) {
      return ErrnoError(errno, "listening");
    }
    auto watch = request_.loop.WatchFd(socket_.get(), [this] { AcceptOne(); });
    if (!watch.ok()) return watch.status();
    watch_ = *std::move(watch);
    return absl::OkStatus();
  }

  std::string address() const override { return request_.address; }

 private:
  void AcceptOne() {
    UniqueFd socket(accept4(socket_.get(), nullptr, nullptr, kSocketFlags));
    if (!socket.valid()) return;
    request_.on_connection(
        std::make_unique<TrickleConnection>(request_.loop, std::move(socket)));
  }

  ListenRequest request_;
  UniqueFd socket_ = NewSocket();
  std::unique_ptr<FdWatch> watch_;
};

}  // namespace

bool TrickleTransport::NeedsLookup(std::string_view address) const {
  return address.find(',') != address.npos;
}

absl::StatusOr<std::vector<std::string>> TrickleTransport::Lookup(
    std::string_view address) const {
  std::vector<std::string> names =
      absl::StrSplit(std::string(address), ',', absl::SkipEmpty());
  if (names.empty()) return absl::UnavailableError("no such name");
  return names;
}

absl::StatusOr<std::unique_ptr<Acceptor>> TrickleTransport::Listen(
    ListenRequest request) {
  auto acceptor = std::make_unique<TrickleAcceptor>(std::move(request));
  if (absl::Status status = acceptor->Open(); !status.ok()) return status;
  return acceptor;
}

absl::StatusOr<std::unique_ptr<Connection>> TrickleTransport::Connect(
    const ConnectRequest& request) {
  dialled_.push_back(request.address);
  if (request.address == kUnroutable) return absl::UnavailableError("no route");
  UniqueFd socket = NewSocket();
  const absl::Status error = Attach(connect, socket, request.address)
                                 ? absl::OkStatus()
                                 : ErrnoError(errno, "dialling");
  return std::make_unique<TrickleConnection>(request.loop, std::move(socket),
                                             error);
}

}  // namespace tensorpipe_like::test
