#include "tools/tpl/bare_ring.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "examples/common/peer_process.h"
#include "examples/common/test_pattern.h"
#include "tensorpipe_like/status_macros.h"
#include "tools/tpl/ring_link.h"
#include "tools/tpl/workbench.h"

namespace programs {
namespace {

constexpr size_t kRingSlots = 4;
constexpr size_t kRingSlotBytes = size_t{8} << 20;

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

absl::Status FillRing(RingLink link, tpl::Device device, size_t bytes,
                      uint64_t seed) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(Workbench bench, Workbench::Open(context, device));
  TPL_ASSIGN_OR_RETURN(
      const tpl::SharedMemory slots,
      bench.type->AllocateShared(bench.device(), kRingSlots * kRingSlotBytes));
  TPL_ASSIGN_OR_RETURN(const tpl::Tensor source, bench.NewOrdinaryBytes(bytes));
  TPL_RETURN_IF_ERROR(WritePattern(bench.memory, source.view, seed));
  TPL_ASSIGN_OR_RETURN(auto queue, bench.type->NewCopyQueue(bench.device()));
  TPL_RETURN_IF_ERROR(link.SendSlots(slots));
  RingPump pump(RingPump::Role::kFills, link, source.view, slots.memory.get(),
                std::move(queue));
  while (link.Spin().ok()) TPL_RETURN_IF_ERROR(pump.CatchUp());
  return absl::OkStatus();
}

absl::StatusOr<double> DrainRing(RingLink link, tpl::Device device,
                                 size_t bytes, uint64_t seed,
                                 absl::Duration duration) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(Workbench bench, Workbench::Open(context, device));
  TPL_ASSIGN_OR_RETURN(const tpl::Tensor target, bench.NewOrdinaryBytes(bytes));
  TPL_ASSIGN_OR_RETURN(const tpl::SharedMemory shared, link.ReceiveSlots());
  TPL_ASSIGN_OR_RETURN(
      const auto slots,
      bench.type->MapShared(bench.device(), shared.fd, shared.bytes));
  TPL_ASSIGN_OR_RETURN(auto queue, bench.type->NewCopyQueue(bench.device()));
  RingPump pump(RingPump::Role::kDrains, link, target.view, slots.get(),
                std::move(queue));
  const auto round = [&] {
    link.counters().wanted += pump.chunks();
    return pump.CatchUp();
  };
  TPL_RETURN_IF_ERROR(round());  // Touches the memory.
  TPL_ASSIGN_OR_RETURN(const double rate, MedianRate(bytes, duration, round));
  TPL_RETURN_IF_ERROR(CheckPattern(bench.memory, target.view, seed));
  return rate;
}

}  // namespace

absl::StatusOr<double> MeasureBareRing(tpl::Device device, size_t bytes,
                                       absl::Duration duration) {
  TPL_ASSIGN_OR_RETURN(auto ends, RingLink::NewPair());
  const uint64_t seed = FreshSeed();
  const auto fill = [&](const Announce& announce) {
    ends.first = {};
    announce("ready");
    return FillRing(std::move(ends.second), device, bytes, seed);
  };
  TPL_ASSIGN_OR_RETURN(PeerProcess filler, PeerProcess::Start(fill));
  ends.second = {};
  absl::StatusOr<double> rate =
      DrainRing(std::move(ends.first), device, bytes, seed, duration);
  TPL_RETURN_IF_ERROR(filler.Join(rate.status()));
  return rate;
}

}  // namespace programs
