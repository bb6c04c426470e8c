#include "tensorpipe_like/compat/errors.h"

#include <cerrno>
#include <optional>
#include <stdexcept>

#include "tensorpipe/core/error.h"
#include "tensorpipe/transport/uv/error.h"
#include "tensorpipe_like/compat/twins.h"
#include "tensorpipe_like/errors.h"

namespace tensorpipe_like::compat {
namespace {

// What libuv would have said. Nothing if the connection is not at fault.
std::optional<int> UvCodeOf(const absl::Status& status) {
  switch (CauseOf(status)) {
    case Cause::kPeerClosed:
    case Cause::kWithdrawn:  // The layer withdraws only when it closes.
      return kUvEndOfFile;
    case Cause::kPeerLost:
      return -ECONNRESET;
    case Cause::kPeerSilent:
      return -ETIMEDOUT;
    case Cause::kPeerFaulty:
      return -EPROTO;
    case Cause::kOverLimit:
      return std::nullopt;
    default:
      break;
  }
  switch (status.code()) {
    case absl::StatusCode::kUnavailable:
      return -ECONNREFUSED;
    case absl::StatusCode::kDeadlineExceeded:
      return -ETIMEDOUT;
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return -EACCES;
    case absl::StatusCode::kResourceExhausted:
      return -ENOBUFS;
    default:
      return std::nullopt;
  }
}

}  // namespace

tensorpipe::Error Translate(const absl::Status& status,
                            std::string_view transport) {
  const std::optional<int> code = UvCodeOf(status);
  if (!code.has_value()) {
    return ErrorOfKind<tensorpipe::LogicError>(MessageOf(status));
  }
  std::shared_ptr<tensorpipe::BaseError> kind;
  if (transport == kUv.native_name) {
    kind = std::make_shared<tensorpipe::transport::uv::UVError>(*code);
  } else if (*code == kUvEndOfFile || *code == -ECONNRESET) {
    kind = std::make_shared<tensorpipe::EOFError>();
  } else {
    kind = std::make_shared<tensorpipe::SystemError>("shm", -*code);
  }
  return {std::move(kind), MessageOf(status)};
}

void Throw(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) {
    throw std::invalid_argument(MessageOf(status));
  }
  throw std::runtime_error(MessageOf(status));
}

}  // namespace tensorpipe_like::compat
