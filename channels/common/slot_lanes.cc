#include "channels/common/slot_lanes.h"

#include <algorithm>
#include <utility>

#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::channels {
namespace {

// From the sender: kRingNote with its shape and details, and kChunkNote with a
// transfer, a slot and a size. From the receiver: kFreeNote with a slot.
enum SlotNote : uint64_t { kRingNote = 0, kChunkNote = 1, kFreeNote = 2 };

constexpr size_t kMaxSlots = 16;
constexpr size_t kMaxSlotBytes = size_t{16} << 20;

}  // namespace

SlotLane::SlotLane(const LaneRequest& request, Device device,
                   Device slot_device)
    : host_(request.host),
      loop_(request.loop),
      device_(device),
      slot_device_(slot_device),
      copies_(request.loop) {}

void SlotLane::Start(const Transfer& transfer) {
  jobs_.emplace(transfer.id, Job{RegionCursor(transfer.regions)});
  Continue();
}

void SlotLane::Cancel(uint64_t id) {
  jobs_.at(id).cancelled = true;
  FinishIfDone(id);
}

absl::StatusOr<size_t> SlotLane::StartBatch(
    Way way, uint64_t transfer, Segment in_slot,
    absl::AnyInvocable<void(Job&, size_t)> on_copied) {
  const bool packs = way == Way::kPack;
  Job& job = jobs_.at(transfer);
  const std::vector<Copy> copies =
      job.rest.NextBatch(way, in_slot, *stage_->queue);
  const size_t size = BytesCopied(copies);
  TPL_ASSIGN_OR_RETURN(auto fence, stage_->queue->Enqueue(
                                       {.to = packs ? slot_device_ : device_,
                                        .from = packs ? device_ : slot_device_,
                                        .copies = copies}));
  ++job.copies;
  copies_.Push(std::move(fence),
               [this, transfer, &job, size, callback = std::move(on_copied)](
                   const absl::Status& status) mutable {
                 // That also silences this end, so the chunk goes no further.
                 if (!status.ok()) host_.Fail(status);
                 --job.copies;
                 callback(job, size);
                 FinishIfDone(transfer);
               });
  return size;
}

void SlotLane::FinishIfDone(uint64_t id) {
  const Job& job = jobs_.at(id);
  const bool moved = job.rest.done() && job.published == 0;
  if (job.copies > 0 || !(moved || job.cancelled)) return;
  jobs_.erase(id);
  host_.Finish(id);
}

void SlotSender::Offer(SlotRing ring, std::shared_ptr<Stage> stage,
                       std::string_view details) {
  ring_ = ring;
  stage_ = std::move(stage);
  slots_.resize(ring.slots);
  host_.SendNote(WireWriter()
                     .Number(kRingNote)
                     .Number(ring.slots)
                     .Number(ring.slot_bytes)
                     .Rest(details)
                     .view());
}

absl::Status SlotSender::OnNote(std::string_view note) {
  WireReader in(note);
  const uint64_t kind = in.Number();
  const uint64_t index = in.Number();
  if (!in.ok() || kind != kFreeNote || index >= slots_.size() ||
      slots_[index].use != Use::kPublished) {
    return MalformedNote();
  }
  slots_[index].use = Use::kFree;
  if (const auto job = jobs_.find(slots_[index].transfer); job != jobs_.end()) {
    --job->second.published;
    FinishIfDone(job->first);
  }
  Continue();
  return absl::OkStatus();
}

void SlotSender::Work() {
  const auto slot =
      std::find_if(slots_.begin(), slots_.end(),
                   [](const Slot& each) { return each.use == Use::kFree; });
  const auto next =
      std::find_if(jobs_.begin(), jobs_.end(), [](const auto& job) {
        return !job.second.cancelled && !job.second.rest.done();
      });
  if (slot == slots_.end() || next == jobs_.end()) return;
  *slot = {Use::kPacking, next->first};
  const SlotChunk room = {next->first,
                          static_cast<size_t>(slot - slots_.begin()),
                          ring_.slot_bytes};
  const absl::StatusOr<size_t> size =
      StartBatch(Way::kPack, room.transfer, SlotMemory(room),
                 [this, room](Job& job, size_t packed) {
                   OnPacked({room.transfer, room.slot, packed}, job);
                 });
  size.ok() ? Continue() : host_.Fail(size.status());
}

void SlotSender::OnPacked(const SlotChunk& chunk, Job& job) {
  if (job.cancelled) {
    slots_[chunk.slot].use = Use::kFree;
    return Continue();
  }
  slots_[chunk.slot].use = Use::kPublished;
  ++job.published;
  Publish(chunk, WireWriter()
                     .Number(kChunkNote)
                     .Number(chunk.transfer)
                     .Number(chunk.slot)
                     .Number(chunk.size));
}

absl::Status SlotReceiver::OnNote(std::string_view note) {
  WireReader in(note);
  in.NumberUpTo(kRingNote);
  const SlotRing ring = {in.NumberUpTo(kMaxSlots),
                         in.NumberUpTo(kMaxSlotBytes)};
  if (ring.bytes() == 0 || ring_.bytes() > 0) return MalformedNote();
  ring_ = ring;
  return OnOffer(in);
}

void SlotReceiver::OnStage(absl::StatusOr<std::shared_ptr<Stage>> stage) {
  if (!stage.ok()) return host_.Fail(stage.status());
  stage_ = *std::move(stage);
  uses_.resize(ring_.slots);
  host_.Ready(stage_->queue->CopiesStrided()
                  ? ""
                  : "a strided target is copied run by run");
}

absl::StatusOr<SlotChunk> SlotReceiver::ClaimSlot(std::string_view note) {
  WireReader in(note);
  const uint64_t kind = in.Number();
  const SlotChunk chunk = {in.Number(), in.Number(),
                           in.NumberUpTo(ring_.slot_bytes)};
  if (kind != kChunkNote || chunk.size == 0 || chunk.slot >= uses_.size() ||
      uses_[chunk.slot] > 0) {
    return MalformedNote();
  }
  uses_[chunk.slot] = 1;
  return chunk;
}

void SlotReceiver::Unpack(const SlotChunk& chunk) {
  arrived_.push_back({chunk});
  Continue();
}

void SlotReceiver::Work() {
  if (arrived_.empty() || batches_running() >= ring_.slots) return;
  auto& [chunk, started] = arrived_.front();
  const auto job = jobs_.find(chunk.transfer);
  if (job == jobs_.end() || job->second.cancelled) {
    started = chunk.size;
  } else {
    const Segment rest = {SlotMemory(chunk).data + started,
                          chunk.size - started};
    if (rest.size > job->second.rest.left()) return host_.Fail(MalformedNote());
    const absl::StatusOr<size_t> size =
        StartBatch(Way::kUnpack, chunk.transfer, rest,
                   [this, slot = chunk.slot](Job&, size_t) { Release(slot); });
    if (!size.ok()) return host_.Fail(size.status());
    ++uses_[chunk.slot];
    started += *size;
  }
  if (started == chunk.size) {
    Release(chunk.slot);
    arrived_.pop_front();
  }
  Continue();
}

void SlotReceiver::Release(size_t slot) {
  if (--uses_[slot] == 0)
    host_.SendNote(WireWriter().Number(kFreeNote, slot).view());
  Continue();
}

}  // namespace tensorpipe_like::channels
