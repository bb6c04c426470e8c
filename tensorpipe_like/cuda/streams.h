// CUDA's events and streams, as fences and copy queues.
#ifndef TENSORPIPE_LIKE_CUDA_STREAMS_H_
#define TENSORPIPE_LIKE_CUDA_STREAMS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "tensorpipe_like/cuda/driver.h"
#include "tensorpipe_like/device_type.h"

namespace tensorpipe_like::cuda {

// The point after the work that the program's `stream` now holds.
absl::StatusOr<std::shared_ptr<Fence>> MarkStream(const Gpu& gpu,
                                                  CUstream stream);

// A stream that is ordered with no other, not even the legacy one.
absl::StatusOr<std::unique_ptr<CopyQueue>> NewCopyStream(const Gpu& gpu);

}  // namespace tensorpipe_like::cuda

#endif  // TENSORPIPE_LIKE_CUDA_STREAMS_H_
