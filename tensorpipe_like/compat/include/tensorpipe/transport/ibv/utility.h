// As in transport/uv/utility.h, with the errors of this namespace.
#ifndef TENSORPIPE_TRANSPORT_IBV_UTILITY_H_
#define TENSORPIPE_TRANSPORT_IBV_UTILITY_H_

#include <string>
#include <tuple>

#include "tensorpipe/common/error.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::transport::ibv {

TENSORPIPE_EXPORT std::tuple<Error, std::string> lookupAddrForIface(
    std::string iface);
TENSORPIPE_EXPORT std::tuple<Error, std::string> lookupAddrForHostname();

}  // namespace tensorpipe::transport::ibv

#endif  // TENSORPIPE_TRANSPORT_IBV_UTILITY_H_
