#include "transports/tcp/socket_address.h"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::tcp {
namespace {

struct HostAndPort {
  std::string host;
  std::string port;
  bool bracketed = false;
};

absl::StatusOr<HostAndPort> Split(std::string_view address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string_view::npos || address.back() == ']') {
    return absl::InvalidArgumentError("the port is missing: write HOST:PORT");
  }
  std::string_view host = address.substr(0, colon);
  const std::string_view port = address.substr(colon + 1);
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(port.begin(), port.end(), number);
  if (error != std::errc() || end != port.end()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the port ", Quote(port), " is not a number from 0 to 65535"));
  }

  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty() || host == "%") {
    return absl::InvalidArgumentError(
        "the host is missing: write a name or an address, such as 127.0.0.1");
  }
  if (!bracketed && host.find(':') != std::string_view::npos) {
    return absl::InvalidArgumentError(
        "an IPv6 host needs brackets, as in [::1]:7000");
  }
  const std::string_view name = host.substr(host.starts_with('%') ? 1 : 0);
  if (!bracketed && !std::all_of(name.begin(), name.end(), [](char c) {
        return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
      })) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(host), " is not a host name or address"));
  }
  return HostAndPort{std::string(host), absl::StrCat(number), bracketed};
}

}  // namespace

std::string SocketAddress::ToString() const {
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  if (getnameinfo(get(), size, host.data(), host.size(), port.data(),
                  port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "an unknown address";
  }
  return storage.ss_family == AF_INET6
             ? absl::StrCat("[", host.data(), "]:", port.data())
             : absl::StrCat(host.data(), ":", port.data());
}

bool SocketAddress::IsLoopback() const {
  if (storage.ss_family == AF_INET) {
    const in_addr& address =
        reinterpret_cast<const sockaddr_in&>(storage).sin_addr;
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr& address =
      reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) &&
          address.s6_addr[12] == IN_LOOPBACKNET);
}

bool SocketAddress::IsLinkLocal() const {
  if (storage.ss_family == AF_INET6) {
    return IN6_IS_ADDR_LINKLOCAL(
        &reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr);
  }
  const in_addr& address =
      reinterpret_cast<const sockaddr_in&>(storage).sin_addr;
  return ntohl(address.s_addr) >> 16 == (169U << 8 | 254U);
}

absl::Status SocketAddress::CheckZone() const {
  if (storage.ss_family != AF_INET6 || !IsLinkLocal() ||
      reinterpret_cast<const sockaddr_in6&>(storage).sin6_scope_id != 0) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(ToString(),
                   " is link-local: use another address, or add its interface, "
                   "as in [fe80::1%eth0]:7000"));
}

std::optional<std::string> HostPart(std::string_view address) {
  const absl::StatusOr<HostAndPort> parts = Split(address);
  if (!parts.ok()) return std::nullopt;
  return parts->host.substr(0, parts->host.find('%'));
}

absl::StatusOr<std::vector<SocketAddress>> Resolve(std::string_view address,
                                                   Names names) {
  TPL_ASSIGN_OR_RETURN(const HostAndPort parts, Split(address));
  addrinfo hints = {};
  hints.ai_family = parts.bracketed ? AF_INET6 : AF_UNSPEC;
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  if (parts.bracketed || names == Names::kRefuse)
    hints.ai_flags |= AI_NUMERICHOST;

  addrinfo* found = nullptr;
  errno = 0;
  const int error =
      getaddrinfo(parts.host.c_str(), parts.port.c_str(), &hints, &found);
  // A resolver that cannot open its files may call the name unknown.
  if (error == EAI_SYSTEM ||
      (error != 0 && (errno == EMFILE || errno == ENFILE))) {
    return ErrnoError(errno, "getaddrinfo");
  }
  if (error != 0 && parts.bracketed) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(parts.host), " is not an IPv6 address"));
  }
  if (error != 0) {
    return absl::UnavailableError(absl::StrCat("cannot resolve the host ",
                                               Quote(parts.host), ": ",
                                               gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found,
                                                             &freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    SocketAddress& result = addresses.emplace_back();
    result.size = each->ai_addrlen;
    std::memcpy(&result.storage, each->ai_addr, each->ai_addrlen);
  }
  return addresses;
}

}  // namespace tensorpipe_like::tcp
