#include "channels/common/slot_lanes.h"

#include <algorithm>
#include <utility>

#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::channels {
namespace {

// From the sender: kRingNote with its shape and details, and kChunkNote with a
// transfer, a slot and a size. From the receiver: a slot that is free again.
enum SlotNote : uint64_t { kRingNote, kChunkNote };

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
  jobs_.emplace(transfer.id, Job{Chunker(transfer)});
  Continue();
}

void SlotLane::Cancel(uint64_t id) {
  jobs_.at(id).cancelled = true;
  FinishIfDone(id);
}

absl::Status SlotLane::StartCopy(Way way, const SlotChunk& chunk,
                                 Segments pieces) {
  const bool packs = way == Way::kPack;
  std::vector<Copy> copies;
  char* in_slot = SlotMemory(chunk).data;
  for (const Segment& piece : pieces) {
    copies.push_back(packs ? Copy{in_slot, piece.data, piece.size}
                           : Copy{piece.data, in_slot, piece.size});
    in_slot += piece.size;
  }
  auto fence = stage_->queue->Enqueue({.to = packs ? slot_device_ : device_,
                                       .from = packs ? device_ : slot_device_,
                                       .copies = copies});
  TPL_RETURN_IF_ERROR(fence.status());
  ++jobs_.at(chunk.transfer).copies;
  copies_.Push(*std::move(fence), [this, chunk](const absl::Status& status) {
    // That also silences this end, so the chunk goes no further.
    if (!status.ok()) host_.Fail(status);
    Job& job = jobs_.at(chunk.transfer);
    --job.copies;
    OnCopied(chunk, job);
    FinishIfDone(chunk.transfer);
  });
  return absl::OkStatus();
}

void SlotLane::FinishIfDone(uint64_t id) {
  const Job& job = jobs_.at(id);
  const bool moved = job.chunker.left() == 0 && job.published == 0;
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
  const uint64_t index = in.Number();
  if (!in.ok() || index >= slots_.size() ||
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
        return !job.second.cancelled && job.second.chunker.left() > 0;
      });
  if (slot == slots_.end() || next == jobs_.end()) return;
  *slot = {Use::kPacking, next->first};
  const std::vector<Segment> pieces =
      next->second.chunker.Next(ring_.slot_bytes, CopyBatch::kMaxCopies);
  const SlotChunk chunk = {next->first,
                           static_cast<size_t>(slot - slots_.begin()),
                           TotalSize(pieces)};
  const absl::Status status = StartCopy(Way::kPack, chunk, pieces);
  status.ok() ? Continue() : host_.Fail(status);
}

void SlotSender::OnCopied(const SlotChunk& chunk, Job& job) {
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
  in_use_.resize(ring_.slots);
  host_.Ready("");
}

absl::StatusOr<SlotChunk> SlotReceiver::ClaimSlot(std::string_view note) {
  WireReader in(note);
  const uint64_t kind = in.Number();
  const SlotChunk chunk = {in.Number(), in.Number(),
                           in.NumberUpTo(ring_.slot_bytes)};
  if (kind != kChunkNote || chunk.size == 0 || chunk.slot >= in_use_.size() ||
      in_use_[chunk.slot]) {
    return MalformedNote();
  }
  in_use_[chunk.slot] = true;
  return chunk;
}

absl::Status SlotReceiver::Unpack(const SlotChunk& chunk) {
  const auto job = jobs_.find(chunk.transfer);
  if (job == jobs_.end() || job->second.cancelled) {
    Free(chunk.slot);
    return absl::OkStatus();
  }
  Chunker& chunker = job->second.chunker;
  // The sender packs no more pieces than this, and each costs a call here.
  const std::vector<Segment> pieces =
      chunker.Next(chunk.size, CopyBatch::kMaxCopies);
  if (TotalSize(pieces) != chunk.size) return MalformedNote();
  return StartCopy(Way::kUnpack, chunk, pieces);
}

void SlotReceiver::OnCopied(const SlotChunk& chunk, Job& /*job*/) {
  Free(chunk.slot);
}

void SlotReceiver::Free(size_t slot) {
  in_use_[slot] = false;
  host_.SendNote(WireWriter().Number(slot).view());
}

}  // namespace tensorpipe_like::channels
