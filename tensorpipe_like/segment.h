#ifndef TENSORPIPE_LIKE_SEGMENT_H_
#define TENSORPIPE_LIKE_SEGMENT_H_

#include <cstddef>

#include "absl/types/span.h"

namespace tensorpipe_like {

// A run of borrowed bytes, as back ends see a tensor or a part of one.
struct Segment {
  char* data = nullptr;
  size_t size = 0;
};

using Segments = absl::Span<const Segment>;

inline size_t TotalSize(Segments segments) {
  size_t total = 0;
  for (const Segment& segment : segments) total += segment.size;
  return total;
}

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_SEGMENT_H_
