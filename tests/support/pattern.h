// Endless byte sequences, one for each seed. Every byte depends on the seed and
// on its position, so a chunk that is lost, repeated, misplaced or taken from
// another message shows.
#ifndef TESTS_SUPPORT_PATTERN_H_
#define TESTS_SUPPORT_PATTERN_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace tensorpipe_like::test {

// Writes the `size` bytes of the pattern that begin at `position`.
void FillPattern(void* data, size_t size, uint64_t seed, size_t position = 0);

// kDataLoss, with the first wrong byte, unless `data` is as FillPattern() would
// leave it.
absl::Status CheckPattern(const void* data, size_t size, uint64_t seed,
                          size_t position = 0);

std::string PatternString(size_t size, uint64_t seed);

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_PATTERN_H_
