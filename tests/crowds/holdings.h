// What this process holds, to find leaks by.
#ifndef TESTS_CROWDS_HOLDINGS_H_
#define TESTS_CROWDS_HOLDINGS_H_

#include <cstdint>

namespace tensorpipe_like::test {

int CountDescriptors();
int CountThreads();

// Leaves out private anonymous memory, which allocators keep as they please.
int CountMappings();

int64_t HeapBytesInUse();

}  // namespace tensorpipe_like::test

#endif  // TESTS_CROWDS_HOLDINGS_H_
