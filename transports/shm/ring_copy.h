// Copies into and out of a ring, for where memcpy() is slow.
#ifndef TRANSPORTS_SHM_RING_COPY_H_
#define TRANSPORTS_SHM_RING_COPY_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tensorpipe_like::shm {

inline constexpr size_t kLine = 64;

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

// For a source that is not in this core's cache. The processor's own
// prefetching stops at every page.
inline void PrefetchingCopy(char* to, const char* from, size_t size) {
  constexpr size_t kAhead = 4096;
  if (size < 4 * kAhead) return CachedCopy(to, from, size);
  const auto prefetch = [from](size_t offset) {
    __builtin_prefetch(from + offset, /*rw=*/0, /*locality=*/3);
  };
  for (size_t offset = 0; offset < kAhead; offset += kLine) prefetch(offset);
  size_t done = 0;
  for (; size - done >= kLine; done += kLine) {
    prefetch(done + kAhead);  // At the end, the next cell.
    std::memcpy(to + done, from + done, kLine);
  }
  std::memcpy(to + done, from + done, size - done);
}

#if defined(__x86_64__)

// Bypasses the cache. An ordinary store must first take its line back from the
// reader's core. Where the two cores share no cache, that makes a ring several
// times slower than going through memory.
inline void StreamingCopy(char* to, const char* from, size_t size) {
  // Only whole lines are streamed.
  size_t done = std::min(size, -reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, from, done);
  for (; size - done >= kLine; done += kLine) {
    auto* target = reinterpret_cast<__m128i*>(to + done);
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
    _mm_stream_si128(target, _mm_loadu_si128(source));
    _mm_stream_si128(target + 1, _mm_loadu_si128(source + 1));
    _mm_stream_si128(target + 2, _mm_loadu_si128(source + 2));
    _mm_stream_si128(target + 3, _mm_loadu_si128(source + 3));
  }
  std::memcpy(to + done, from + done, size - done);
}

// A release store does not order streamed ones, so call this before it.
inline void FinishStreaming() { _mm_sfence(); }

#else

inline void StreamingCopy(char* to, const char* from, size_t size) {
  std::memcpy(to, from, size);
}
inline void FinishStreaming() {}

#endif

}  // namespace tensorpipe_like::shm

#endif  // TRANSPORTS_SHM_RING_COPY_H_
