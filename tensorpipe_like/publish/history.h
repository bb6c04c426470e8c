#ifndef TENSORPIPE_LIKE_PUBLISH_HISTORY_H_
#define TENSORPIPE_LIKE_PUBLISH_HISTORY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "tensorpipe_like/publish/protocol.h"

namespace tensorpipe_like::publish {

// What a publisher has published under one name, retired or not. It must never
// be forgotten: the next use of a number would pass for the first, which
// another publisher may still hold.
class History {
 public:
  uint64_t next_number() const { return highest_ ? *highest_ + 1 : 0; }

  // Without `chosen`, it takes the next number.
  Version Add(std::optional<uint64_t> chosen, std::string snapshot,
              uint64_t taken);

 private:
  std::optional<uint64_t> highest_;
  uint64_t last_ = 0;
  uint64_t first_taken_ = 0;
  uint64_t digest_ = 0;

  // The highest number that it has gone back to, and how often it has gone back
  // since. So a publisher that has missed some passes can fall in again.
  uint64_t landmark_ = 0;
  uint64_t passes_ = 0;
};

}  // namespace tensorpipe_like::publish

#endif  // TENSORPIPE_LIKE_PUBLISH_HISTORY_H_
