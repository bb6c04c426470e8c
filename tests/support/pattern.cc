#include "tests/support/pattern.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"

namespace tensorpipe_like::test {
namespace {

constexpr size_t kWord = sizeof(uint64_t);
constexpr size_t kBlockBytes = 8192;
constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// A piece of a pattern. Going through one lets the sanitizers check the
// caller's memory by ranges, which is many times faster than word by word.
class Block {
 public:
  __attribute__((no_sanitize("address", "thread", "undefined"))) const char*
  Generate(uint64_t seed, size_t position, size_t size) {
    uint64_t key = (seed + 1) * kGoldenRatio;
    key = (key ^ (key >> 31)) * kGoldenRatio;
    uint64_t counter = key + position / kWord * kGoldenRatio;
    const size_t word_count = size / kWord + 2;
    for (size_t i = 0; i < word_count; ++i, counter += kGoldenRatio) {
      words_[i] = counter ^ (counter >> 29);
    }
    return reinterpret_cast<const char*>(words_) + position % kWord;
  }

 private:
  uint64_t words_[kBlockBytes / kWord + 2];
};

}  // namespace

void FillPattern(void* data, size_t size, uint64_t seed, size_t position) {
  Block block;
  for (size_t done = 0; done < size; done += kBlockBytes) {
    const size_t step = std::min(kBlockBytes, size - done);
    std::memcpy(static_cast<char*>(data) + done,
                block.Generate(seed, position + done, step), step);
  }
}

absl::Status CheckPattern(const void* data, size_t size, uint64_t seed,
                          size_t position) {
  Block block;
  for (size_t done = 0; done < size; done += kBlockBytes) {
    const size_t step = std::min(kBlockBytes, size - done);
    const char* found = static_cast<const char*>(data) + done;
    const char* expected = block.Generate(seed, position + done, step);
    if (std::memcmp(found, expected, step) == 0) continue;
    const auto [wrong, right] = std::mismatch(found, found + step, expected);
    return absl::DataLossError(
        absl::StrFormat("byte %d of pattern %d is 0x%02x, not 0x%02x",
                        position + done + static_cast<size_t>(wrong - found),
                        seed, *wrong, *right));
  }
  return absl::OkStatus();
}

std::string PatternString(size_t size, uint64_t seed) {
  std::string bytes(size, '\0');
  FillPattern(bytes.data(), size, seed);
  return bytes;
}

}  // namespace tensorpipe_like::test
