#ifndef TOOLS_TPL_RING_PUMP_H_
#define TOOLS_TPL_RING_PUMP_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/status_macros.h"
#include "tools/tpl/ring_link.h"

namespace programs {

inline constexpr size_t kRingSlots = 4;
inline constexpr size_t kRingSlotBytes = size_t{8} << 20;

// Copies a tensor into the slots, or out of them, chunk by chunk.
class RingPump {
 public:
  enum class Role { kFills, kDrains };

  // It borrows the link and the memory.
  RingPump(Role role, RingLink& link, const tpl::TensorView& tensor,
           void* slots, std::unique_ptr<tpl::CopyQueue> queue)
      : fills_(role == Role::kFills),
        link_(link),
        device_(tensor.device),
        data_(static_cast<char*>(tensor.data)),
        bytes_(tensor.byte_size()),
        slots_(static_cast<char*>(slots)),
        queue_(std::move(queue)) {}
  RingPump(const RingPump&) = delete;
  RingPump& operator=(const RingPump&) = delete;
  ~RingPump() {
    if (!running_.empty()) running_.back()->Wait().IgnoreError();
  }

  uint64_t chunks() const { return (bytes_ - 1) / kRingSlotBytes + 1; }

  // Until as many chunks as are wanted have passed this end.
  absl::Status CatchUp() {
    RingLink::Counters& counters = link_.counters();
    std::atomic<uint64_t>& done = fills_ ? counters.filled : counters.drained;
    for (const uint64_t wanted = counters.wanted; done < wanted;) {
      const uint64_t allowed =
          fills_ ? counters.drained + kRingSlots : counters.filled.load();
      while (started_ < std::min(allowed, wanted)) {
        TPL_RETURN_IF_ERROR(StartChunk());
      }
      if (!running_.empty()) {
        TPL_ASSIGN_OR_RETURN(const bool reached, running_.front()->Reached());
        if (reached) {
          ++done;
          running_.pop_front();
          continue;  // After the last chunk, the other end is free to leave.
        }
      }
      TPL_RETURN_IF_ERROR(link_.Spin());
    }
    return absl::OkStatus();
  }

 private:
  absl::Status StartChunk() {
    const size_t offset = started_ % chunks() * kRingSlotBytes;
    char* chunk = data_ + offset;
    char* slot = slots_ + started_ % kRingSlots * kRingSlotBytes;
    const tpl::Copy copy = {.to = fills_ ? slot : chunk,
                            .from = fills_ ? chunk : slot,
                            .size = std::min(kRingSlotBytes, bytes_ - offset)};
    TPL_ASSIGN_OR_RETURN(auto fence, queue_->Enqueue({.to = device_,
                                                      .from = device_,
                                                      .copies = {&copy, 1}}));
    running_.push_back(std::move(fence));
    ++started_;
    return absl::OkStatus();
  }

  const bool fills_;
  RingLink& link_;
  const tpl::Device device_;
  char* const data_;
  const size_t bytes_;
  char* const slots_;
  const std::unique_ptr<tpl::CopyQueue> queue_;
  std::deque<std::shared_ptr<tpl::Fence>> running_;
  uint64_t started_ = 0;
};

}  // namespace programs

#endif  // TOOLS_TPL_RING_PUMP_H_
