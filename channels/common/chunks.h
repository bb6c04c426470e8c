#ifndef CHANNELS_COMMON_CHUNKS_H_
#define CHANNELS_COMMON_CHUNKS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::channels {

// A transfer, and how far it has been cut into chunks.
class Chunker {
 public:
  explicit Chunker(const Transfer& transfer)
      : cursor_(transfer.segments), left_(transfer.bytes) {}

  size_t left() const { return left_; }

  std::vector<Segment> Next(size_t max_bytes, size_t max_pieces = SIZE_MAX) {
    std::vector<Segment> pieces;
    while (max_bytes > 0 && left_ > 0 && pieces.size() < max_pieces) {
      pieces.push_back(cursor_.Next(max_bytes));
      max_bytes -= pieces.back().size;
      left_ -= pieces.back().size;
    }
    return pieces;
  }

 private:
  SegmentCursor cursor_;
  size_t left_;
};

// A lane's transfers by id, which is also the order in which they started.
template <typename Job>
using Jobs = std::map<uint64_t, Job>;

inline absl::Status MalformedNote() {
  return absl::InvalidArgumentError("the peer sent a malformed note");
}

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_COMMON_CHUNKS_H_
