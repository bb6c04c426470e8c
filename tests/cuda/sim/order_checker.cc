#include "tests/cuda/sim/order_checker.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "tests/cuda/sim/report.h"

namespace tensorpipe_like::sim {
namespace {

std::string Describe(const Access& access, StreamId local_stream) {
  const bool local = access.stream >> 32 == local_stream >> 32;
  return std::string(access.writes ? "a write" : "a read") + " of bytes [" +
         std::to_string(access.begin) + ", " + std::to_string(access.end) +
         ") on stream " + std::to_string(access.stream & UINT32_MAX) +
         (local ? "" : " of another process");
}

bool IsReadOnly(const Region& region) {
  return region.kind == MemoryKind::kMapped &&
         std::ranges::count(region.rights,
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE) == 0;
}

}  // namespace

void Timeline::ComeAfter(const Clock& clock) {
  for (const auto& [stream, other_epoch] : clock) {
    before[stream] = std::max(before[stream], other_epoch);
  }
}

void OrderChecker::NoteAccess(const Timeline& timeline, const Piece& piece,
                              bool writes) {
  unobserved_[timeline.id].push_back({timeline.epoch, piece.region});
  ++piece.region->unobserved_accesses;
  if (allow_stale_reads && IsReadOnly(*piece.region)) return;
  const Access access = {timeline.id, timeline.epoch, piece.offset,
                         piece.offset + piece.size, writes};
  // Adding comes first, so that of two racing processes one sees the other.
  AccessLog& log = piece.region->storage->log();
  log.Add(access);
  if (const std::optional<Access> other =
          log.FindConflict(access, timeline.before)) {
    Report("unordered access: " + Describe(access, timeline.id) +
           " does not wait for " + Describe(*other, timeline.id) +
           ", in an allocation of " +
           std::to_string(piece.region->storage->size()) + " bytes");
  }
}

Clock OrderChecker::Publish(Timeline& timeline) const {
  timeline.before[timeline.id] = timeline.epoch++;
  // Otherwise clocks would grow with every stream that has ever been.
  std::erase_if(timeline.before, [this](const auto& entry) {
    return !unobserved_.contains(entry.first);
  });
  return timeline.before;
}

void OrderChecker::Observe(const Clock& clock) {
  for (const auto& [stream, epoch] : clock) {
    const auto found = unobserved_.find(stream);
    if (found == unobserved_.end()) continue;
    std::deque<Touch>& touches = found->second;
    std::set<std::shared_ptr<Storage>> storages;
    for (; !touches.empty() && touches.front().epoch <= epoch;
         touches.pop_front()) {
      if (const std::shared_ptr<Region> region =
              touches.front().region.lock()) {
        --region->unobserved_accesses;
        storages.insert(region->storage);
      }
    }
    for (const auto& storage : storages) storage->log().Retire(stream, epoch);
    if (touches.empty()) unobserved_.erase(found);
  }
}

}  // namespace tensorpipe_like::sim
