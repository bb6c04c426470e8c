// Helpers for errors and names, for the library and its back ends.
#ifndef TENSORPIPE_LIKE_TEXT_H_
#define TENSORPIPE_LIKE_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensorpipe_like {

// Makes a peer's sentence safe to print: it is cut after 1 KiB, and controls,
// invisible characters and invalid UTF-8 become \xNN. What has been escaped
// already is not escaped again.
std::string Printable(std::string_view text);

// The same for a raw name, in double quotes. Quotes and backslashes are escaped
// too, so that the name cannot pose as the text around it.
std::string Quote(std::string_view text);

// Whether `text` is a lower-case letter followed by lower-case letters, digits
// and underscores.
bool IsIdentifier(std::string_view text);

// 128 unguessable bits, in hexadecimal.
absl::StatusOr<std::string> RandomToken();

// The message of `status`, as types that are the same in every Abseil release.
std::string MessageOf(const absl::Status& status);
inline std::string_view ViewOf(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// `status` with "PREFIX: " before its message, and the same code and cause.
absl::Status Annotate(const absl::Status& status, std::string_view prefix);

// "WHAT: STRERROR", with the nearest code.
absl::Status ErrnoError(int error_number, std::string_view what);

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_TEXT_H_
