// For channels: the memory from Context::Allocate() that a peer can map.
#ifndef TENSORPIPE_LIKE_SHARED_BLOCKS_H_
#define TENSORPIPE_LIKE_SHARED_BLOCKS_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/region.h"
#include "tensorpipe_like/unique_fd.h"

namespace tensorpipe_like {

// One allocation. A value, whose `data` and `fd` hold until it is freed.
struct SharedBlock {
  uint64_t id = 0;  // From 1, and never used again. 0 stands for no block.
  Device device = {};
  char* data = nullptr;
  size_t bytes = 0;
  int fd = -1;  // For DeviceType::MapShared().
};

// A context's blocks. Copies refer to the same. Thread-safe, and only
// Allocate() may block.
class SharedBlocks {
 public:
  static constexpr size_t kMost = 16384;

  SharedBlocks();

  // Ordinary memory where `type` has no other, and once the blocks hold a
  // quarter of the process's descriptors. It may outlive this object.
  absl::StatusOr<std::shared_ptr<void>> Allocate(DeviceType& type,
                                                 Device device,
                                                 size_t bytes) const;

  bool empty() const;

  // The block that holds all of the region's tensor, if any.
  SharedBlock Find(Device device, const Region& region) const;

  // Whether a block that Find() gave is still there.
  bool Holds(const SharedBlock& block) const;

  // Has the freeing of `block` add one to an eventfd, if that is still there.
  void RingWhenFreed(const SharedBlock& block,
                     std::weak_ptr<const UniqueFd> bell) const;

 private:
  struct Table;
  class Owner;

  std::shared_ptr<Table> table_;
};

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_SHARED_BLOCKS_H_
