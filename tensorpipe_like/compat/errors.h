// Turns a status into what a TensorPipe program expects.
#ifndef TENSORPIPE_LIKE_COMPAT_ERRORS_H_
#define TENSORPIPE_LIKE_COMPAT_ERRORS_H_

#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorpipe/common/error.h"

namespace tensorpipe_like::compat {

template <typename Kind, typename... Arguments>
tensorpipe::Error ErrorOfKind(Arguments&&... arguments) {
  return {std::make_shared<Kind>(std::forward<Arguments>(arguments)...), ""};
}

// The error of a pipe or listener on the native transport of this name.
tensorpipe::Error Translate(const absl::Status& status,
                            std::string_view transport);

// std::invalid_argument for that code, and otherwise std::runtime_error.
[[noreturn]] void Throw(const absl::Status& status);

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) Throw(result.status());
  return *std::move(result);
}

// UV_EOF, without libuv's header.
inline constexpr int kUvEndOfFile = -4095;

}  // namespace tensorpipe_like::compat

#endif  // TENSORPIPE_LIKE_COMPAT_ERRORS_H_
