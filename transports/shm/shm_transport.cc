#include "transports/shm/shm_transport.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"
#include "transports/common/socket_acceptor.h"
#include "transports/shm/shared_rings.h"
#include "transports/shm/shm_connection.h"

namespace tensorpipe_like::shm {
namespace {

constexpr std::string_view kAbstractPrefix("\0tensorpipe_like/", 17);

class UnixAddress {
 public:
  static absl::StatusOr<UnixAddress> Parse(const std::string& address) {
    if (address.empty())
      return absl::InvalidArgumentError("the name is missing");
    const std::string path = IsFile(address)
                                 ? address + '\0'
                                 : std::string(kAbstractPrefix) + address;
    UnixAddress result;
    constexpr size_t kRoom = sizeof result.address_.sun_path;
    if (path.size() > kRoom) {
      return absl::InvalidArgumentError(
          absl::StrCat("the name is too long: the limit is ",
                       kRoom - (path.size() - address.size()), " bytes"));
    }
    path.copy(result.address_.sun_path, path.size());
    result.size_ = offsetof(sockaddr_un, sun_path) + path.size();
    return result;
  }

  static bool IsFile(const std::string& address) {
    return address.starts_with('/');
  }

  // These give 0 or an errno.
  int Bind(const UniqueFd& socket) const {
    return bind(socket.get(), get(), size_) == 0 ? 0 : errno;
  }
  int Connect(const UniqueFd& socket) const {
    return connect(socket.get(), get(), size_) == 0 ? 0 : errno;
  }

 private:
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&address_);
  }

  sockaddr_un address_ = {.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size_ = 0;
};

// Whether the file is a socket that a dead listener has left behind.
bool IsStaleSocket(const std::string& path, const UnixAddress& address) {
  struct stat facts = {};
  const absl::StatusOr<UniqueFd> probe = sockets::NewSocket(AF_UNIX);
  return lstat(path.c_str(), &facts) == 0 && S_ISSOCK(facts.st_mode) &&
         probe.ok() && address.Connect(*probe) == ECONNREFUSED;
}

class ShmTransport final : public Transport {
 public:
  absl::Status Check() override { return CreateRingFile().status(); }

  std::optional<std::string> UpgradeAddress() const override { return ""; }

  absl::StatusOr<std::unique_ptr<Acceptor>> Listen(
      ListenRequest request) override {
    std::string& name = request.address;
    if (name.empty()) {
      TPL_ASSIGN_OR_RETURN(name, RandomToken());
    }
    TPL_ASSIGN_OR_RETURN(const UnixAddress address, UnixAddress::Parse(name));
    TPL_ASSIGN_OR_RETURN(UniqueFd socket, sockets::NewSocket(AF_UNIX));
    const bool is_file = UnixAddress::IsFile(name);
    if (is_file && IsStaleSocket(name, address)) unlink(name.c_str());
    if (const int error = address.Bind(socket); error != 0) {
      return ErrnoError(error, "bind");
    }
    std::function<void()> on_close;
    if (is_file) on_close = [path = name] { unlink(path.c_str()); };
    return sockets::StartAccepting(
        std::move(socket), std::move(request),
        [](EventLoop& loop, UniqueFd accepted) {
          return NewConnection(loop, std::move(accepted), Side::kListener);
        },
        std::move(on_close));
  }

  absl::StatusOr<std::unique_ptr<Connection>> Connect(
      const ConnectRequest& request) override {
    TPL_ASSIGN_OR_RETURN(const UnixAddress address,
                         UnixAddress::Parse(request.address));
    TPL_ASSIGN_OR_RETURN(UniqueFd socket, sockets::NewSocket(AF_UNIX));
    const int error = address.Connect(socket);
    if (error == ECONNREFUSED && !UnixAddress::IsFile(request.address)) {
      return absl::UnavailableError(
          "the listener is not on this host, or not in this network namespace");
    }
    if (error == EAGAIN)
      return absl::UnavailableError("the listener's queue is full");
    if (error != 0) return ErrnoError(error, "shm");
    return NewConnection(request.loop, std::move(socket), Side::kConnector);
  }
};

}  // namespace

std::shared_ptr<Transport> NewTransport() {
  return std::make_shared<ShmTransport>();
}

}  // namespace tensorpipe_like::shm
