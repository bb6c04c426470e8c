#include "tensorpipe_like/protocol/inbox.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::protocol {
namespace {

constexpr size_t kMaxSpareMessages = 128;

// Memory is kept for reuse up to twice the window, or twice this.
constexpr uint64_t kKeptAnyway = uint64_t{512} << 10;

// Exact only as far as a payload can hold, so that the sum cannot overflow.
size_t BulkBytes(const DecodedMessage& message) {
  size_t bytes = 0;
  for (const uint32_t tensor : message.bulk_tensors) {
    bytes += std::min(message.descriptor.tensors[tensor].byte_size,
                      kMaxPayloadBytes + 1);
  }
  return bytes;
}

// Makes the bulk tensors the last inline ones, and gives their bytes.
size_t InlineBulkTensors(DecodedMessage& message) {
  const size_t bytes = BulkBytes(message);
  message.inline_tensors.insert(message.inline_tensors.end(),
                                message.bulk_tensors.begin(),
                                message.bulk_tensors.end());
  message.bulk_tensors.clear();
  message.inline_bytes += bytes;
  return bytes;
}

}  // namespace

absl::StatusOr<Incoming*> Inbox::Add(const Frame& frame) {
  if (spare_.empty()) spare_.emplace_front();
  Incoming& message = spare_.front();
  TPL_RETURN_IF_ERROR(DecodeMessage(frame.body, message,
                                    link_.stream->reader.limits().tensors));
  size_t ahead_bytes = 0;
  if (!message.bulk_tensors.empty()) granter_.OnBulk(next_id_);
  if (frame.type == FrameType::kWholeMessage) {
    ahead_bytes = InlineBulkTensors(message);
    TPL_RETURN_IF_ERROR(granter_.Charge(next_id_, ahead_bytes));
  }
  if (message.inline_bytes != frame.payload_size) {
    return ProtocolError("a message's payload does not fit its descriptor");
  }
  const uint64_t own_cost =
      CreditCost(frame.body.size(), frame.payload_size - ahead_bytes,
                 message.descriptor.tensors.size());
  const uint64_t cost = own_cost + AnnouncementCost(BulkBytes(message));
  if (!credit_.Charge(cost)) return ProtocolError("a message without credit");

  IncomingState& state = message;
  state = {.id = next_id_++,
           .cost = cost,
           .footprint = own_cost + ahead_bytes,
           .ahead_bytes = ahead_bytes,
           .payload_arrived = frame.payload_size == 0,
           .committed = message.bulk_tensors.empty(),
           .lost = {}};
  message.payload.Clear();
  message.unfetched.clear();
  message.position = spare_.begin();
  queue_.splice(queue_.end(), spare_, message.position);
  if (!message.committed) Index(message);
  return &message;
}

size_t Inbox::unreceived() const {
  return queue_.size() +
         std::count_if(held_.begin(), held_.end(), [](const Incoming& each) {
           return each.receive == nullptr && each.lost.ok();
         });
}

Incoming* Inbox::Find(uint64_t id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

void Inbox::Dequeue(Incoming& message) {
  if (!std::exchange(message.queued, false)) return;
  held_.splice(held_.end(), queue_, message.position);
  ReleaseCredit(message.cost);
  if (message.ahead_bytes > 0) granter_.Release(message.ahead_bytes);
}

void Inbox::CountPassed(const Frame& frame, size_t tensor_count) {
  const uint64_t cost =
      CreditCost(frame.body.size(), frame.payload_size, tensor_count);
  ++next_id_;
  credit_.Charge(cost);
  ReleaseCredit(cost);
}

void Inbox::ReleaseCredit(uint64_t cost) {
  if (const uint64_t amount = credit_.Release(cost); amount > 0) {
    link_.Send(FrameType::kCredit, WireWriter().Number(amount));
  }
}

void Inbox::Claim(Incoming& message) {
  Dequeue(message);
  message.claimed = true;
  Index(message);
}

void Inbox::Index(Incoming& message) {
  if (spare_entry_.empty()) {
    by_id_.emplace(message.id, &message);
    return;
  }
  spare_entry_.key() = message.id;
  spare_entry_.mapped() = &message;
  by_id_.insert(by_id_.end(), std::move(spare_entry_));
}

void Inbox::Remove(Incoming& message) {
  Dequeue(message);
  if (!by_id_.empty()) spare_entry_ = by_id_.extract(message.id);
  spare_.splice(spare_.begin(), held_, message.position);
  const uint64_t size = message.footprint;
  if (size > message.kept) kept_ += size - std::exchange(message.kept, size);
  if (kept_ / 2 > std::max(window_, kKeptAnyway)) {
    Free(spare_.begin());
  } else if (spare_.size() > kMaxSpareMessages) {
    Free(std::prev(spare_.end()));
  }
}

void Inbox::Free(std::list<Incoming>::iterator spare) {
  kept_ -= spare->kept;
  spare_.erase(spare);
}

}  // namespace tensorpipe_like::protocol
