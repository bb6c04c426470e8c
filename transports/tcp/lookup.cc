#include "transports/tcp/lookup.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"
#include "transports/tcp/interfaces.h"
#include "transports/tcp/socket_address.h"

namespace tensorpipe_like::tcp {
namespace {

void AddOnce(std::string address, std::vector<std::string>& addresses) {
  if (std::find(addresses.begin(), addresses.end(), address) ==
      addresses.end()) {
    addresses.push_back(std::move(address));
  }
}

std::string WithPortOf(std::string_view other, const SocketAddress& address) {
  const std::string text = address.ToString();
  return text.substr(0, text.rfind(':')).append(other.substr(other.rfind(':')));
}

absl::StatusOr<std::vector<std::string>> LookUpInterface(
    std::string_view address) {
  const std::string_view wanted = address.substr(1, address.rfind(':') - 1);
  TPL_ASSIGN_OR_RETURN(const auto all, ListInterfaceAddresses());
  std::vector<std::string> addresses;
  std::set<std::string> others;
  for (const InterfaceAddress& each : all) {
    if (each.interface == wanted)
      AddOnce(WithPortOf(address, each.address), addresses);
    others.insert(each.interface);
  }
  if (!addresses.empty()) return addresses;
  return absl::UnavailableError(absl::StrCat(
      "no interface ", Quote(wanted), " is up and has an address; these do: ",
      Printable(absl::StrJoin(others, ", "))));
}

absl::StatusOr<std::vector<std::string>> LookUpName(std::string_view address) {
  TPL_ASSIGN_OR_RETURN(auto found, Resolve(address, Names::kLookUp));
  std::stable_partition(
      found.begin(), found.end(),
      [](const SocketAddress& each) { return !each.IsLinkLocal(); });
  std::vector<std::string> addresses;
  for (const SocketAddress& each : found) {
    if (each.CheckZone().ok()) AddOnce(each.ToString(), addresses);
  }
  if (!addresses.empty()) return addresses;
  return found.front().CheckZone();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> LookUp(std::string_view address) {
  return address.starts_with('%') ? LookUpInterface(address)
                                  : LookUpName(address);
}

std::vector<std::string> ReachableAddresses(const std::string& bound) {
  const bool takes_v6 = bound.starts_with("[::]:");
  if (!takes_v6 && !bound.starts_with("0.0.0.0:")) return {bound};
  const auto all =
      ListInterfaceAddresses().value_or(std::vector<InterfaceAddress>());
  std::vector<std::string> addresses;
  for (const InterfaceAddress& each : all) {
    if (each.address.IsLoopback() && !addresses.empty()) break;
    if (takes_v6 || each.address.storage.ss_family == AF_INET) {
      AddOnce(WithPortOf(bound, each.address), addresses);
    }
  }
  if (addresses.empty()) return {"127.0.0.1" + bound.substr(bound.rfind(':'))};
  return addresses;
}

}  // namespace tensorpipe_like::tcp
