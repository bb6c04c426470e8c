// For back ends: host memory that processes share by descriptor.
#ifndef TENSORPIPE_LIKE_MEMORY_FILE_H_
#define TENSORPIPE_LIKE_MEMORY_FILE_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "tensorpipe_like/unique_fd.h"

namespace tensorpipe_like {

// A zeroed file of a fixed size, which can take further seals.
absl::StatusOr<UniqueFd> CreateMemoryFile(size_t bytes);

// OK if a peer's file has this size, and nothing that the peer does can make a
// mapping of it fault.
absl::Status CheckMemoryFile(const UniqueFd& file, size_t bytes);

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_MEMORY_FILE_H_
