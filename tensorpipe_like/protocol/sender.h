#ifndef TENSORPIPE_LIKE_PROTOCOL_SENDER_H_
#define TENSORPIPE_LIKE_PROTOCOL_SENDER_H_

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "tensorpipe_like/protocol/credit.h"
#include "tensorpipe_like/protocol/direction.h"
#include "tensorpipe_like/protocol/grants.h"
#include "tensorpipe_like/protocol/lane_allowance.h"
#include "tensorpipe_like/protocol/request_queue.h"

namespace tensorpipe_like::protocol {

// The sending half of a session. A message waits for its streams and for
// credit, and is then announced. An eager one is committed by that frame. A
// bulk one is fetched by the peer, and committed or withdrawn by a last frame,
// unless a grant lets it go whole.
class Sender final : public Direction {
 public:
  Sender(Link& link, uint64_t credit_bytes, const MessageLimits& peer_limits)
      : Direction(LaneSet::Role::kSender, link),
        credit_(credit_bytes),
        peer_limits_(peer_limits) {}

  // Commits an eager message, if it has nothing to wait for.
  bool TrySend(const MessageFrame& frame, bool in_burst);

  void Submit(SendRequest& request);
  void Cancel(SendRequest& request, const absl::Status& reason);

  // Handles a frame from the peer's receiver.
  absl::Status OnFrame(const Frame& frame);
  void OnPeerProbed();
  void OnTick(absl::Duration elapsed) { allowance_.Pass(elapsed); }

  // Says whether it did anything.
  bool Advance() {
    bool worked = lanes_.Advance();
    if (queue_.empty()) return worked;
    worked |= EndLoanIfWritten();
    AnnounceReady();
    return worked;
  }

  // Fails later sends.
  void Refuse(const absl::Status& reason) { refusal_.Update(reason); }

  // Fails every send that has not committed, too.
  void StopAll(const absl::Status& reason);

  bool empty() const { return queue_.empty(); }

  // Every committed message has an id below this.
  uint64_t committed_end() const { return committed_end_; }

  size_t largest_message() const { return largest_message_; }

  // Changes whenever a send gets on, or is the first after a pause.
  uint64_t activity() const { return busy_spells_ + next_id_ + messages_; }

  // What the oldest send waits for. Not if empty().
  Awaited OldestWait() const;

  TrafficInfo Describe(absl::Duration now) const;

 private:
  void Resume(Request& base) override;
  void Stop(Request& base, const absl::Status& reason) override;
  void OnLaneFailed(uint64_t lane, const absl::Status& reason) override;
  void OnTransferEnded(const TransferState& transfer) override;

  bool HasRoom() const { return credit_.open() && !link_.backlogged(); }
  bool PeerTakes(const MessageFrame& frame) const {
    return frame.tensor_count <= peer_limits_.tensors &&
           frame.descriptor.view().size() <= peer_limits_.descriptor_bytes;
  }
  absl::Status OverLimit(const MessageFrame& frame) const;
  bool Write(const MessageFrame& frame, bool in_burst);
  void AnnounceReady();
  void Announce(SendRequest& request);
  bool IsGranted(const SendRequest& request) const {
    return request.could_go_whole &&
           grant_.Covers(next_id_, request.bulk_bytes);
  }
  void SendWhole(SendRequest& request);
  bool EndLoanIfWritten();
  void EndLoan();
  void MarkLanded(SendRequest& request, uint64_t lane,
                  const std::vector<uint32_t>& tensors);
  void Commit(SendRequest& request);

  absl::Status OnFetch(WireReader& in);
  void OnLanded(WireReader& in);
  absl::Status OnDrop(WireReader& in);
  absl::Status OnOpenLane(WireReader& in);
  absl::Status OpenLane(uint64_t lane, std::string_view name,
                        const Route& route);
  absl::Status OnVerdict(WireReader& in);

  RequestQueue<SendRequest> queue_;
  std::map<uint64_t, SendRequest*> offered_;  // Bulk, announced and undecided.
  CreditWindow credit_;
  const MessageLimits peer_limits_;
  uint64_t next_id_ = 0;
  uint64_t committed_end_ = 0;
  uint64_t busy_spells_ = 0;
  size_t largest_message_ = 0;

  Grant grant_;
  uint64_t sent_ahead_ = 0;
  SendRequest* lender_ = nullptr;  // Its whole message is being written.
  uint64_t loan_end_ = 0;          // Where that ends in the stream.

  // The peer may open lanes from these only, so it cannot wake other devices.
  std::vector<Device> sources_ = {Device::Cpu()};

  LaneAllowance allowance_;
  uint64_t last_lane_ = 0;
  uint64_t last_transfer_ = 0;
  uint64_t verdicts_read_ = 0;

  absl::Status refusal_;
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_SENDER_H_
