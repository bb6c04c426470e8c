// For the library and its back ends: turns std::bad_alloc into an error. The
// templates are hidden, or a shared library would export its own instances.
#ifndef TENSORPIPE_LIKE_OUT_OF_MEMORY_H_
#define TENSORPIPE_LIKE_OUT_OF_MEMORY_H_

#include <new>

#include "absl/status/status.h"

namespace tensorpipe_like {

// Calls `function`, and says whether it got to its end.
template <typename Function>
[[gnu::visibility("hidden")]] bool HadMemoryFor(Function&& function) {
  try {
    function();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// An error that can always be had: without memory, it has only its code.
inline absl::Status PlainError(absl::StatusCode code, const char* message) {
  absl::Status error(code, "");
  HadMemoryFor([&] { error = absl::Status(code, message); });
  return error;
}

inline absl::Status OutOfMemoryError() {
  return PlainError(absl::StatusCode::kResourceExhausted, "out of memory");
}

// The Status or StatusOr that `function` returns, or else OutOfMemoryError().
template <typename Function>
[[gnu::visibility("hidden")]] auto CatchOutOfMemory(Function&& function)
    -> decltype(function()) {
  try {
    return function();
  } catch (const std::bad_alloc&) {
    return OutOfMemoryError();
  }
}

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_OUT_OF_MEMORY_H_
