// Grants save the round trip of a fetch. A bulk message that has one is sent
// whole, like an eager one, in a window of its own. So the receiver keeps it if
// the receive that it was meant for has been cancelled, or does not fit.
#ifndef TENSORPIPE_LIKE_PROTOCOL_GRANTS_H_
#define TENSORPIPE_LIKE_PROTOCOL_GRANTS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tensorpipe_like/protocol/lane_chooser.h"
#include "tensorpipe_like/protocol/link.h"
#include "tensorpipe_like/protocol/request.h"
#include "tensorpipe_like/wire.h"

namespace tensorpipe_like::protocol {

// The body of a kGrant frame, which takes the place of the last.
struct Grant {
  bool Covers(uint64_t message_id, size_t bytes) const {
    return message_id < end && bytes > 0 && bytes <= most_bytes;
  }

  uint64_t end = 0;         // It is for the messages below this id.
  uint64_t lane = 0;        // That would have carried them, and counts them.
  uint64_t most_bytes = 0;  // Of a message's bulk tensors.

  // A message may be sent while the bulk bytes of all before it are below this.
  uint64_t allowance = 0;
};

inline Grant DecodeGrant(WireReader& in) {
  return {in.Number(), in.Number(), in.Number(), in.Number()};
}

struct GrantTerms {
  size_t ahead_bytes = 0;  // The window. Without one there are no grants.
  size_t eager_bytes = 0;  // This side's, as a guess at the peer's.
};

// The receiver's side. It grants the messages that receives wait for. On a link
// where every fetch is slow it also grants those behind them, since a program
// that receives one message at a time would get one in each round trip.
class Granter {
 public:
  Granter(Link& link, LaneChooser& chooser, const GrantTerms& terms);

  // Whether a receive that had to wait would be the better for a grant.
  // `next_id` is that of the next message to be announced.
  bool Helps(const ReceiveRequest& request, uint64_t next_id) const {
    return enabled_ && ExpectsBulk(request, next_id);
  }

  // Such a receive waits for the message before `end`.
  void Await(uint64_t end);

  // The grant is put off for a moment: in a stream the message is on its way
  // already, and one more write would only hold up its fetch.
  bool owes() const { return awaited_end_ > 0; }
  void Hurry() { due_ = -absl::InfiniteDuration(); }

  // Only if it owes(). Receives wait for the messages from `next_id` to `end`.
  void Advance(uint64_t next_id, uint64_t end);

  // A bulk message has been announced.
  void OnBulk(uint64_t message_id) { bulk_likely_end_ = message_id + kMemory; }

  // A fetch with no other under way, and then the first data to come.
  void OnLoneFetch();
  void OnData(uint64_t next_id) {
    if (timing_) EndTiming(next_id);
  }

  // A message has come whole. An error unless it had the right to.
  absl::Status Charge(uint64_t message_id, size_t bytes);
  uint64_t lane() const { return given_.lane; }

  // Such a message has left the queue.
  void Release(size_t bytes);

 private:
  // For so many messages after a bulk one, and at first, another is likely.
  static constexpr uint64_t kMemory = 4;
  static constexpr uint64_t kShortestReach = 256;

  bool ExpectsBulk(const ReceiveRequest& request, uint64_t next_id) const;
  void EndTiming(uint64_t next_id);
  void Extend(uint64_t end);
  void Send();

  Link& link_;
  LaneChooser& chooser_;
  const GrantTerms terms_;
  const bool enabled_;

  Grant given_;
  uint64_t charged_ = 0;
  uint64_t released_ = 0;

  uint64_t awaited_end_ = 0;
  absl::Duration due_;
  uint64_t bulk_likely_end_ = kMemory;

  bool timing_ = false;
  absl::Duration fetched_at_;
  int slow_fetches_ = 0;  // In a row.
  absl::Duration quickest_slow_fetch_;
  uint64_t read_ahead_end_ = 0;
  // The messages until the next timing, for each millisecond of a fetch.
  uint64_t reach_ = kShortestReach;
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_GRANTS_H_
