#include "tools/tpl/bare_ring.h"

#include <utility>

#include "examples/common/peer_process.h"
#include "examples/common/test_pattern.h"
#include "tensorpipe_like/status_macros.h"
#include "tools/tpl/ring_link.h"
#include "tools/tpl/ring_pump.h"
#include "tools/tpl/workbench.h"

namespace programs {
namespace {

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
