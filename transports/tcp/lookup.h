// From what a user writes to addresses that work.
#ifndef TRANSPORTS_TCP_LOOKUP_H_
#define TRANSPORTS_TCP_LOOKUP_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorpipe_like::tcp {

// The numeric forms of NAME:PORT or %INTERFACE:PORT, the best first. It may
// block.
absl::StatusOr<std::vector<std::string>> LookUp(std::string_view address);

// For a listener at the numeric address `bound`: itself, or for 0.0.0.0 and
// [::] this host's addresses. Loopback is among them only if there is no other.
std::vector<std::string> ReachableAddresses(const std::string& bound);

}  // namespace tensorpipe_like::tcp

#endif  // TRANSPORTS_TCP_LOOKUP_H_
