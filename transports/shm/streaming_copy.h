// Copies that bypass the cache. An ordinary store must first take its line back
// from the reader's core. Where the two cores share no cache, that makes a ring
// several times slower than going through memory.
#ifndef TRANSPORTS_SHM_STREAMING_COPY_H_
#define TRANSPORTS_SHM_STREAMING_COPY_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tensorpipe_like::shm {

#if defined(__x86_64__)

inline void StreamingCopy(char* to, const char* from, size_t size) {
  constexpr size_t kLine = 64;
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

#endif  // TRANSPORTS_SHM_STREAMING_COPY_H_
