#include "tensorpipe_like/runtime/url.h"

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::runtime {

absl::StatusOr<Url> ParseUrl(std::string_view text,
                             const protocol::Paths& paths) {
  constexpr std::string_view kSeparator = "://";
  const size_t separator = text.find(kSeparator);
  if (separator == std::string_view::npos) {
    return absl::InvalidArgumentError(
        "a URL needs a scheme, as in tcp://HOST:PORT or shm://NAME");
  }
  if (text.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError("a URL must not hold a NUL byte");
  }
  const std::string_view scheme = text.substr(0, separator);
  const TransportEntry* transport =
      protocol::FindEntry(paths.transports, scheme);
  if (transport == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown scheme ", Quote(scheme), ": the transports are ",
                     protocol::JoinNames(paths.transports)));
  }
  return Url{transport,
             std::string(text.substr(separator + kSeparator.size()))};
}

}  // namespace tensorpipe_like::runtime
