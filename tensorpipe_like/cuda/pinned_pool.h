#ifndef TENSORPIPE_LIKE_CUDA_PINNED_POOL_H_
#define TENSORPIPE_LIKE_CUDA_PINNED_POOL_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorpipe_like/cuda/driver.h"

namespace tensorpipe_like::cuda {

// Pinned host memory. Freeing it synchronises the device, so blocks that come
// back are kept, up to a limit, for the next lane. Thread-safe.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  absl::StatusOr<std::shared_ptr<void>> Allocate(const Gpu& gpu, size_t bytes);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };

  Block TakeSpare(size_t bytes);
  void Keep(Block block);

  std::mutex mutex_;
  std::vector<Block> spare_;
  size_t spare_bytes_ = 0;
};

}  // namespace tensorpipe_like::cuda

#endif  // TENSORPIPE_LIKE_CUDA_PINNED_POOL_H_
