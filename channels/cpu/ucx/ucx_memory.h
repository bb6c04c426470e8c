#ifndef CHANNELS_CPU_UCX_UCX_MEMORY_H_
#define CHANNELS_CPU_UCX_UCX_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "channels/common/doorbell.h"
#include "channels/cpu/ucx/ucx_library.h"
#include "channels/cpu/ucx/ucx_worker.h"
#include "tensorpipe_like/region.h"
#include "tensorpipe_like/stage.h"

namespace tensorpipe_like::channels {

// How one end of a lane shows its tensors to UCX: where they lie if it can, and
// otherwise in a stage. For one thread at a time, off the loop: it may block.
class UcxMemory {
 public:
  static constexpr size_t kMostPieceBytes = size_t{1} << 20;

  UcxMemory(std::shared_ptr<UcxLibrary> library,
            std::shared_ptr<DeviceType> type, Device device,
            SharedBlocks blocks, Doorbell block_freed);

  const UcxLibrary& library() const { return *library_; }

  // Calls `work` with the GPU current, if UCX is to touch its memory.
  absl::Status WithDevice(absl::FunctionRef<absl::Status()> work) const;

  bool NeedsStage(Regions piece) const;
  absl::StatusOr<UcxBuffer> BufferFor(Regions piece, size_t slot);

  // Copies between a piece that needs the stage and its slot there.
  absl::Status CopyStaged(RegionCursor::Way way, Regions piece, size_t slot);

  // Readable when a block that it keeps registered has been freed.
  int block_freed_fd() const { return block_freed_.fd(); }
  void ForgetFreedBlocks();

 private:
  ucp_mem_h RegistrationOf(const Region& region);
  char* SlotData(size_t slot) const {
    return stage_->data() + slot * kMostPieceBytes;
  }

  const std::shared_ptr<UcxLibrary> library_;
  const std::shared_ptr<DeviceType> type_;
  const Device device_;
  const bool ucx_takes_gpu_;
  const SharedBlocks blocks_;
  const Doorbell block_freed_;

  std::shared_ptr<Stage> stage_;
  UcxLibrary::Registration stage_registration_;
  std::map<uint64_t, std::pair<SharedBlock, UcxLibrary::Registration>>
      registered_;  // By block.
};

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CPU_UCX_UCX_MEMORY_H_
