#ifndef TENSORPIPE_LIKE_PROTOCOL_INBOX_H_
#define TENSORPIPE_LIKE_PROTOCOL_INBOX_H_

#include <cstdint>
#include <list>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorpipe_like/protocol/byte_buffer.h"
#include "tensorpipe_like/protocol/credit.h"
#include "tensorpipe_like/protocol/descriptor_codec.h"
#include "tensorpipe_like/protocol/grants.h"
#include "tensorpipe_like/protocol/link.h"
#include "tensorpipe_like/protocol/request.h"

namespace tensorpipe_like::protocol {

// How far a message has got. It is reset when the message's memory is reused.
struct IncomingState {
  uint64_t id = 0;
  uint64_t cost = 0;
  uint64_t footprint = 0;  // Roughly the memory that it takes.
  size_t ahead_bytes = 0;  // Of the bulk tensors that came as inline ones.
  bool queued = true;
  bool payload_arrived = false;
  bool committed = false;  // From the start, if it has no bulk tensors.
  absl::Status lost;       // Why it can no longer arrive whole.

  bool claimed = false;  // An IncomingMessage stands for it.
  ReceiveRequest* receive = nullptr;

  // If one lane carries all its bulk tensors: which, how much and since when.
  uint64_t only_lane = 0;
  size_t fetched_bytes = 0;
  absl::Duration fetched_at = {};
};

// A message that has been announced, and not yet received or dropped.
struct Incoming : DecodedMessage, IncomingState {
  // The inline tensors, unless they went straight to their targets.
  ByteBuffer payload;

  // Bulk tensors, by their index among those, that are still to be fetched.
  std::vector<uint32_t> unfetched;

  std::list<Incoming>::iterator position;

  // The greatest footprint of the earlier messages whose memory this one
  // reuses.
  uint64_t kept = 0;
};

// Holds a session's incoming messages, and keeps their credit.
class Inbox {
 public:
  Inbox(Link& link, uint64_t credit_bytes, Granter& granter)
      : link_(link),
        granter_(granter),
        credit_(credit_bytes),
        window_(credit_bytes) {}

  // Decodes a kMessage or kWholeMessage frame to the back of the queue.
  absl::StatusOr<Incoming*> Add(const Frame& frame);

  // Counts a message that was received without coming here. The queue is empty,
  // so the sender had credit.
  void CountPassed(const Frame& frame, size_t tensor_count);

  // The oldest message that is still queued, if any.
  Incoming* front() { return queue_.empty() ? nullptr : &queue_.front(); }

  bool HasQueued() const { return !queue_.empty(); }
  size_t queued() const { return queue_.size(); }

  // How many have been given to no receive.
  size_t unreceived() const;

  // Finds a message that has bulk tensors or is claimed.
  Incoming* Find(uint64_t id);

  // Takes a message out of the queue, if it is there, and frees its credit.
  void Dequeue(Incoming& message);
  void Claim(Incoming& message);
  void Remove(Incoming& message);

  // `visit` may remove the message that it is given.
  template <typename Visit>
  void ForEach(Visit visit) {
    for (std::list<Incoming>* list : {&held_, &queue_}) {
      for (auto each = list->begin(); each != list->end();) visit(*each++);
    }
  }

  // How many messages have ever been announced.
  uint64_t count() const { return next_id_; }

  void Trim() {
    while (!spare_.empty()) Free(spare_.begin());
  }

 private:
  void Index(Incoming& message);
  void ReleaseCredit(uint64_t cost);
  void Free(std::list<Incoming>::iterator spare);

  Link& link_;
  Granter& granter_;
  CreditLedger credit_;
  const uint64_t window_;
  uint64_t kept_ = 0;  // Over all three lists.
  uint64_t next_id_ = 0;

  // Nodes move between the lists, so a steady flow allocates nothing.
  std::list<Incoming> queue_;
  std::list<Incoming> held_;
  std::list<Incoming> spare_;
  std::map<uint64_t, Incoming*> by_id_;
  decltype(by_id_)::node_type spare_entry_;
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_INBOX_H_
