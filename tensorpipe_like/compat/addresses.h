// TensorPipe's addresses, in the native API's terms and back.
#ifndef TENSORPIPE_LIKE_COMPAT_ADDRESSES_H_
#define TENSORPIPE_LIKE_COMPAT_ADDRESSES_H_

#include <string>
#include <string_view>

#include "tensorpipe_like/compat/twins.h"

namespace tensorpipe_like::compat {

struct SplitUrl {
  std::string scheme;
  std::string address;
};

// Without "://" it is all scheme.
SplitUrl Split(std::string_view url);

std::string NativeUrl(const Twin& transport, const std::string& address);

// What a listener reports, if it was asked for `address` and got `native_url`.
std::string TakenAddress(const Twin& transport, const std::string& address,
                         std::string_view native_url);

}  // namespace tensorpipe_like::compat

#endif  // TENSORPIPE_LIKE_COMPAT_ADDRESSES_H_
