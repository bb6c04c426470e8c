// Copies into and out of a ring, for where memcpy() is slow.
#ifndef TRANSPORTS_SHM_RING_COPY_H_
#define TRANSPORTS_SHM_RING_COPY_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tensorpipe_like/segment.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tensorpipe_like::shm {

inline constexpr size_t kLine = 64;

// How far ahead to prefetch. The processor's own prefetching stops at every
// page, and starts anew at every segment.
inline constexpr size_t kAhead = 4096;

// Where a list of short segments will be some way after `piece`, which `cursor`
// has just passed. Null for long or tiny ones, and near the end.
inline const char* LaterSegment(const SegmentCursor& cursor, Segment piece) {
  const Segments rest = cursor.rest();
  if (piece.size < 2 * kLine || rest.size() < 2 || rest[0].size > 8 * kAhead)
    return nullptr;
  return rest[std::min((2 * kAhead - 1) / rest[0].size, rest.size() - 1)].data;
}

inline void PrefetchToL2(const char* address) {
  __builtin_prefetch(address, /*rw=*/0, /*locality=*/2);
}

// With each line that it copies, it calls `prefetch(offset)`.
template <typename Prefetch>
void CopyLines(char* to, const char* from, size_t size, Prefetch prefetch) {
  size_t done = 0;
  for (; size - done >= kLine; done += kLine) {
    prefetch(done);
    std::memcpy(to + done, from + done, kLine);
  }
  prefetch(size - 1);  // A segment that is not aligned ends in one more line.
  if (done < size) std::memcpy(to + done, from + done, size - done);
}

// Beyond 2 KiB glibc copies with `rep movsb`. On AMD Zen that is many times
// slower when the target lies just after the source within their pages, and a
// steady flow can keep them so.
inline void CachedCopy(char* to, const char* from, size_t size) {
  const uintptr_t gap =
      reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  const size_t step = (gap - 1) % 4096 < 31 ? 2048 : size;
  for (size_t done = 0; done < size; done += step) {
    std::memcpy(to + done, from + done, std::min(step, size - done));
  }
}

// `later` is from LaterSegment(), here and below.
inline void CopyIntoRing(char* to, const char* from, size_t size,
                         const char* later) {
  if (later == nullptr) return CachedCopy(to, from, size);
  CopyLines(to, from, size,
            [later](size_t offset) { PrefetchToL2(later + offset); });
}

// The ring is not in this core's cache. At the end it prefetches the next cell.
inline void CopyOutOfRing(char* to, const char* from, size_t size,
                          const char* later) {
  if (later != nullptr) {
    return CopyLines(to, from, size, [from, later](size_t offset) {
      __builtin_prefetch(from + offset + kAhead);
      PrefetchToL2(later + offset);
    });
  }
  if (size < 4 * kAhead) return CachedCopy(to, from, size);
  for (size_t offset = 0; offset < kAhead; offset += kLine)
    __builtin_prefetch(from + offset);
  CopyLines(to, from, size, [from](size_t offset) {
    __builtin_prefetch(from + offset + kAhead);
  });
}

#if defined(__x86_64__)

// Bypasses the cache. An ordinary store must first take its line back from the
// reader's core. Where the two cores share no cache, that makes a ring several
// times slower than going through memory.
inline void StreamIntoRing(char* to, const char* from, size_t size,
                           const char* later) {
  // Only whole lines are streamed.
  size_t done = std::min(size, -reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, from, done);
  for (; size - done >= kLine; done += kLine) {
    if (later != nullptr) PrefetchToL2(later + done);
    auto* target = reinterpret_cast<__m128i*>(to + done);
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
    _mm_stream_si128(target, _mm_loadu_si128(source));
    _mm_stream_si128(target + 1, _mm_loadu_si128(source + 1));
    _mm_stream_si128(target + 2, _mm_loadu_si128(source + 2));
    _mm_stream_si128(target + 3, _mm_loadu_si128(source + 3));
  }
  if (later != nullptr) PrefetchToL2(later + size - 1);
  std::memcpy(to + done, from + done, size - done);
}

// A release store does not order streamed ones, so call this before it.
inline void FinishStreaming() { _mm_sfence(); }

#else

inline void StreamIntoRing(char* to, const char* from, size_t size,
                           const char* later) {
  CopyIntoRing(to, from, size, later);
}
inline void FinishStreaming() {}

#endif

}  // namespace tensorpipe_like::shm

#endif  // TRANSPORTS_SHM_RING_COPY_H_
