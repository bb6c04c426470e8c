#ifndef TENSORPIPE_LIKE_PROTOCOL_DIRECTION_H_
#define TENSORPIPE_LIKE_PROTOCOL_DIRECTION_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "tensorpipe_like/pipe_info.h"
#include "tensorpipe_like/protocol/lane_set.h"
#include "tensorpipe_like/protocol/link.h"
#include "tensorpipe_like/protocol/request.h"
#include "tensorpipe_like/protocol/verdicts.h"

namespace tensorpipe_like::protocol {

// What a sender and a receiver have in common: lanes, counters, and the work
// that lanes and devices do on a request's memory.
class Direction : protected LaneSet::Owner {
 public:
  LaneSet& lanes() { return lanes_; }
  const LaneSet& lanes() const { return lanes_; }
  const Verdicts& verdicts() const { return verdicts_; }

 protected:
  Direction(LaneSet::Role role, Link& link)
      : link_(link), lanes_(role, link, *this) {}
  ~Direction() = default;

  // Moves a request on as far as it can go, which may complete it.
  virtual void Resume(Request& request) = 0;

  // Fails a request, which completes once nothing uses its memory.
  virtual void Stop(Request& request, const absl::Status& reason) = 0;

  // Whether the request's fences are passed. If not, it is resumed when they
  // are.
  bool PassFences(Request& request) {
    return request.fences.empty() || AwaitFences(request);
  }

  // The request is resumed after each job.
  void StartCopies(Request& request, std::vector<DeviceCopyJob> jobs);

  // Records the failure, and calls off all that can be.
  void CallOff(Request& request, const absl::Status& reason);

  TrafficInfo Describe(size_t pending_operations,
                       std::optional<PendingInfo> oldest) const {
    return {messages_, inline_bytes_, pending_operations, oldest,
            verdicts_.List()};
  }

  Link& link_;
  LaneSet lanes_;
  Verdicts verdicts_;
  uint64_t messages_ = 0;
  uint64_t inline_bytes_ = 0;

 private:
  bool AwaitFences(Request& request);
  void OnDeviceDone(Request& request, const absl::Status& status);
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_DIRECTION_H_
