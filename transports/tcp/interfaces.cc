#include "transports/tcp/interfaces.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/text.h"
#include "tensorpipe_like/unique_fd.h"

namespace tensorpipe_like::tcp {
namespace {

// The start of the IPv4 routing table, where its default routes stand.
std::string ReadRoutes() {
  const UniqueFd file(
      open("/proc/thread-self/net/route", O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> text;
  const ssize_t size = read(file.get(), text.data(), text.size());
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

bool HasDefaultRoute(const std::string& routes, const char* interface) {
  return routes.find(absl::StrCat("\n", interface, "\t00000000\t")) !=
         std::string::npos;
}

}  // namespace

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses() {
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) return ErrnoError(errno, "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(found, &freeifaddrs);
  const std::string routes = ReadRoutes();

  using Drawbacks = std::array<bool, 5>;  // The gravest first.
  std::multimap<Drawbacks, InterfaceAddress> ranked;
  for (const ifaddrs* each = found; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || (each->ifa_flags & IFF_UP) == 0) continue;
    const bool is_v6 = each->ifa_addr->sa_family == AF_INET6;
    if (!is_v6 && each->ifa_addr->sa_family != AF_INET) continue;
    SocketAddress address;
    address.size = is_v6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
    std::memcpy(&address.storage, each->ifa_addr, address.size);
    if (is_v6 && address.IsLinkLocal()) continue;
    const Drawbacks drawbacks = {address.IsLoopback(), address.IsLinkLocal(),
                                 (each->ifa_flags & IFF_RUNNING) == 0,
                                 !HasDefaultRoute(routes, each->ifa_name),
                                 is_v6};
    ranked.emplace(drawbacks, InterfaceAddress{each->ifa_name, address});
  }
  std::vector<InterfaceAddress> addresses;
  addresses.reserve(ranked.size());
  for (auto& entry : ranked) addresses.push_back(std::move(entry.second));
  return addresses;
}

}  // namespace tensorpipe_like::tcp
