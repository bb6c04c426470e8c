// Whether the snapshots that publishers hold under one number belong together.
#ifndef TENSORPIPE_LIKE_PUBLISH_ONE_RUN_H_
#define TENSORPIPE_LIKE_PUBLISH_ONE_RUN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tensorpipe_like/publish/protocol.h"

namespace tensorpipe_like::publish {

// What to add to a publisher's times to get the subscriber's. It read its clock
// at some moment between a request and the reply, so there are only bounds.
struct ClockOffset {
  static ClockOffset Of(uint64_t asked, uint64_t theirs, uint64_t heard);

  absl::Duration least;
  absl::Duration most;
};

// One publisher's part of a version.
struct Contribution {
  std::string_view url;
  const Lineage* lineage;
  const Version* version;
  ClockOffset offset;
};

struct Objection {
  std::string reason;
  bool is_certain = true;  // Otherwise closer bounds may remove it.
};

// Nothing if the parts may be joined.
std::optional<Objection> FindObjection(absl::Span<const Contribution> parts);

}  // namespace tensorpipe_like::publish

#endif  // TENSORPIPE_LIKE_PUBLISH_ONE_RUN_H_
