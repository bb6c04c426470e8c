#include "tensorpipe_like/publish/history.h"

#include <utility>

namespace tensorpipe_like::publish {

namespace {

// The same in every process, which absl::Hash is not.
uint64_t ExtendDigest(uint64_t digest, uint64_t number) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  for (const uint64_t word : {number, kGoldenRatio, kGoldenRatio}) {
    digest = (digest + word) * kGoldenRatio;
    digest ^= digest >> 32;
  }
  return digest;
}

}  // namespace

Version History::Add(std::optional<uint64_t> chosen, std::string snapshot,
                     uint64_t taken) {
  const uint64_t number = chosen.value_or(next_number());
  if (!highest_.has_value()) {
    first_taken_ = taken;
  } else if (number <= last_) {
    if (number > landmark_) {
      landmark_ = number;
      passes_ = 0;
    }
    ++passes_;
  }
  last_ = number;
  digest_ = ExtendDigest(digest_, number);
  Version version = {number, std::move(snapshot), taken, first_taken_, digest_};
  version.is_chosen = chosen.has_value() ? 1 : 0;
  if (highest_ >= number) {
    version.pass = ExtendDigest(ExtendDigest(0, landmark_), passes_);
  } else {
    highest_ = number;
  }
  return version;
}

}  // namespace tensorpipe_like::publish
