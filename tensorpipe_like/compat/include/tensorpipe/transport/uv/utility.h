// Ways to find an address to listen on. Each is thread-safe, and gives either
// an error or what goes after "uv://", with port 0. The error is
// NoAddrFoundError if nothing fits, or else says which call failed.
#ifndef TENSORPIPE_TRANSPORT_UV_UTILITY_H_
#define TENSORPIPE_TRANSPORT_UV_UTILITY_H_

#include <sys/socket.h>

#include <string>
#include <tuple>

#include "tensorpipe/common/error.h"
#include "tensorpipe/common/export.h"
#include "tensorpipe/common/optional.h"

namespace tensorpipe::transport::uv {

// The first address of a network interface, such as "eth0".
TENSORPIPE_EXPORT std::tuple<Error, std::string> lookupAddrForIface(
    std::string iface);

// The first address of this host's name that can be bound. It may block.
TENSORPIPE_EXPORT std::tuple<Error, std::string> lookupAddrForHostname();

// Prefers interfaces named ib*, then all others but docker* and lo*, and then
// those two. `family` is AF_INET or AF_INET6.
TENSORPIPE_EXPORT std::tuple<Error, std::string> lookupAddrLikeNccl(
    optional<sa_family_t> family = nullopt);

}  // namespace tensorpipe::transport::uv

#endif  // TENSORPIPE_TRANSPORT_UV_UTILITY_H_
