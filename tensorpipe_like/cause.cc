#include "tensorpipe_like/cause.h"

#include <array>
#include <string>

#include "absl/strings/cord.h"

namespace tensorpipe_like {
namespace {

constexpr const char* kPayloadKey = "tensorpipe_like/cause";

// By the values of Cause. Status::ToString() shows them.
constexpr std::array<const char*, 12> kCauseNames = {
    "other",       "closed",      "peer closed",   "peer lost",
    "peer silent", "peer faulty", "out of memory", "mismatch",
    "withdrawn",   "dropped",     "no path",       "over a limit"};

}  // namespace

Cause CauseOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kPayloadKey);
  for (size_t i = 0; payload.has_value() && i < kCauseNames.size(); ++i) {
    if (*payload == kCauseNames[i]) return static_cast<Cause>(i);
  }
  return Cause::kOther;
}

absl::Status MakeError(absl::StatusCode code, Cause cause,
                       std::string_view message) {
  absl::Status status(code, std::string(message));
  const auto index = static_cast<size_t>(cause);
  if (cause != Cause::kOther && index < kCauseNames.size()) {
    status.SetPayload(kPayloadKey, absl::Cord(kCauseNames[index]));
  }
  return status;
}

}  // namespace tensorpipe_like
