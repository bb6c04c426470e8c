#ifndef TENSORPIPE_LIKE_PROTOCOL_RECEIVER_H_
#define TENSORPIPE_LIKE_PROTOCOL_RECEIVER_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorpipe_like/protocol/direction.h"
#include "tensorpipe_like/protocol/fetch_plan.h"
#include "tensorpipe_like/protocol/inbox.h"
#include "tensorpipe_like/protocol/lane_chooser.h"
#include "tensorpipe_like/protocol/request_queue.h"

namespace tensorpipe_like::protocol {

// The receiving half of a session. A receive first gets ready for its message:
// streams, targets or new memory, and lanes. Failing there consumes nothing.
// Then it takes the message, and fetches the data.
class Receiver final : public Direction {
 public:
  Receiver(Link& link, uint64_t credit_bytes, const GrantTerms& grant_terms)
      : Direction(LaneSet::Role::kReceiver, link),
        chooser_(link, lanes_, verdicts_),
        granter_(link, chooser_, grant_terms),
        inbox_(link, credit_bytes, granter_) {}

  LaneChooser& chooser() { return chooser_; }

  // Whether a grant has been put off, and how to end that.
  bool owes_grant() const { return granter_.owes(); }
  void HurryGrant() { granter_.Hurry(); }
  void GrantNow() {
    HurryGrant();
    AdvanceGranter();
  }

  // The short way for a small receive, while idle(). If the peeked frame is
  // the `expected` one but for its metadata, comparing them takes the place of
  // decoding and matching.
  bool idle() { return empty() && inbox_.front() == nullptr; }
  bool TryTakePeeked(const MessageFrame& expected, Receipt& receipt);

  void Submit(ReceiveRequest& request);
  void Cancel(ReceiveRequest& request, const absl::Status& reason);

  // Gives up the claim on a message.
  void Discard(uint64_t message_id);

  // Handle the frames from the peer's sender.
  absl::Status OnFrame(const Frame& frame);
  void OnPayloadEnd();

  // Call it only after reading what has come, since it takes bulk messages: one
  // whose withdrawal is here already should never be seen. Says whether it did
  // anything.
  bool Advance() {
    const bool worked = lanes_.Advance();
    if (granter_.owes()) AdvanceGranter();
    if (!needs_match_) return worked;
    needs_match_ = false;
    MatchAll();
    return true;
  }
  bool needs_match() const { return needs_match_; }

  // No more frames will come. Whole messages can still be received.
  void OnSenderGone(const absl::Status& reason);

  // Fails every receive, now and later, and drops every message.
  void Close(const absl::Status& reason);

  bool empty() const { return queue_.empty() && claim_queue_.empty(); }

  // How many messages' own frames have come whole.
  uint64_t arrived() const { return inbox_.count() - (reading_ ? 1 : 0); }

  // Changes whenever a message gets on.
  uint64_t activity() const {
    return inbox_.count() + messages_ + chooser_.lanes_tried();
  }

  void Trim();
  TrafficInfo Describe(absl::Duration now) const;
  size_t unreceived() const { return inbox_.unreceived(); }

 private:
  void Resume(Request& base) override;
  void Stop(Request& base, const absl::Status& reason) override;
  void OnLaneReady(uint64_t lane, const std::string& remark) override;
  void OnLaneFailed(uint64_t lane, const absl::Status& reason) override;
  void OnTransferEnded(const TransferState& transfer) override;

  RequestQueue<ReceiveRequest>& QueueOf(const ReceiveRequest& request) {
    return request.claimed_id.has_value() ? claim_queue_ : queue_;
  }

  // Receives wait for the messages up to this id.
  uint64_t awaited_end() const {
    return inbox_.count() + unmatched_ - inbox_.queued();
  }
  void AdvanceGranter() { granter_.Advance(inbox_.count(), awaited_end()); }

  // Before a message is taken; in receiver_matching.cc.
  void MatchAll();
  void MatchQueued(bool take_bulk);
  void MatchClaimed(Incoming& message);
  bool Offer(ReceiveRequest& request, Incoming& message);
  ReceiveRequest* TakeDirectly(Incoming& message);
  absl::StatusOr<bool> PrepareMemory(ReceiveRequest& request,
                                     const Incoming& message);
  void AllocateOffLoop(ReceiveRequest& request, const Incoming& message);
  std::pair<uint64_t, uint64_t> PlanningPoint(const Incoming& message) const {
    return {message.id, chooser_.decisions()};
  }
  void Take(ReceiveRequest& request, Incoming& message);

  // Afterwards.
  absl::Status UnpackPayload(ReceiveRequest& request, const Incoming& message);
  void Fetch(ReceiveRequest& request, FetchPlan plan);
  absl::Status FetchAgain(ReceiveRequest& request);
  void Finish(ReceiveRequest& request);

  absl::Status OnMessage(const Frame& frame);
  Segments PayloadTarget(Incoming& message);
  absl::Status OnCommit(WireReader& in);
  void Lose(Incoming& message, const absl::Status& reason);
  void Drop(Incoming& message, std::string_view why_no_path = {});
  void StopReading(const Incoming& message);

  LaneChooser chooser_;
  Granter granter_;
  Inbox inbox_;
  RequestQueue<ReceiveRequest> queue_;
  RequestQueue<ReceiveRequest> claim_queue_;  // Those of IncomingMessages.
  bool reading_ = false;                      // A message's payload is coming.
  Incoming* filling_ = nullptr;               // Its message, unless dropped.
  size_t unmatched_ = 0;  // Of `queue_`: those that have no message yet.
  std::vector<Segment> landing_;
  uint64_t last_transfer_ = 0;
  bool needs_match_ = false;
  bool refetching_ = false;
  absl::Status sender_gone_;
  absl::Status closed_;
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_RECEIVER_H_
