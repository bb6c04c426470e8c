#ifndef TENSORPIPE_LIKE_CUDA_COPY_QUEUE_H_
#define TENSORPIPE_LIKE_CUDA_COPY_QUEUE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "tensorpipe_like/cuda/driver.h"
#include "tensorpipe_like/cuda/kernels.h"
#include "tensorpipe_like/cuda/pinned_pool.h"
#include "tensorpipe_like/device_type.h"

namespace tensorpipe_like::cuda {

// A queue on a stream of its own. Long runs go to the driver's copy engines,
// and the rest to the kernels, which it loads now. Without them it still works,
// but refuses a batch whose strided copies have too many runs.
absl::StatusOr<std::unique_ptr<CopyQueue>> NewGpuCopyQueue(
    const Gpu& gpu, std::shared_ptr<KernelCache> cache,
    std::shared_ptr<PinnedPool> pinned);

}  // namespace tensorpipe_like::cuda

#endif  // TENSORPIPE_LIKE_CUDA_COPY_QUEUE_H_
