#include "transports/tcp/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "tensorpipe_like/errors.h"

namespace tensorpipe_like::tcp {
namespace {

// The interfaces of the default routes, of either IP version.
std::set<std::string> FindUplinks() {
  std::set<std::string> uplinks;
  std::string line;
  for (std::ifstream table("/proc/thread-self/net/route");
       getline(table, line);) {
    const size_t name_end = line.find('\t');
    if (line.find("\t00000000\t") == name_end)
      uplinks.insert(line.substr(0, name_end));
  }
  const std::string everywhere = std::string(32, '0') + " 00 ";
  for (std::ifstream table("/proc/thread-self/net/ipv6_route");
       getline(table, line);) {
    if (line.starts_with(everywhere))
      uplinks.insert(line.substr(line.rfind(' ') + 1));
  }
  return uplinks;
}

}  // namespace

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses() {
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) return ErrnoError(errno, "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(found, &freeifaddrs);
  const std::set<std::string> uplinks = FindUplinks();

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
                                 !uplinks.contains(each->ifa_name), is_v6};
    ranked.emplace(drawbacks, InterfaceAddress{each->ifa_name, address});
  }
  std::vector<InterfaceAddress> addresses;
  addresses.reserve(ranked.size());
  for (auto& entry : ranked) addresses.push_back(std::move(entry.second));
  return addresses;
}

}  // namespace tensorpipe_like::tcp
