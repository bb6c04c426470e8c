#include "tests/crowds/holdings.h"

#include <malloc.h>

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

// Null unless a sanitizer has replaced malloc().
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace tensorpipe_like::test {
namespace {

int CountEntries(const char* folder) {
  return static_cast<int>(
      std::distance(std::filesystem::directory_iterator(folder), {}));
}

}  // namespace

int CountDescriptors() {
  return CountEntries("/proc/self/fd") - 1;  // One is for the listing.
}

int CountThreads() { return CountEntries("/proc/self/task"); }

int CountMappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find('/') != std::string::npos) ++count;
  }
  return count;
}

int64_t HeapBytesInUse() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) {
    return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
  }
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace tensorpipe_like::test
