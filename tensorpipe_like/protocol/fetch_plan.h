#ifndef TENSORPIPE_LIKE_PROTOCOL_FETCH_PLAN_H_
#define TENSORPIPE_LIKE_PROTOCOL_FETCH_PLAN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorpipe_like/protocol/inbox.h"
#include "tensorpipe_like/protocol/lane_chooser.h"
#include "tensorpipe_like/protocol/lane_set.h"
#include "tensorpipe_like/wire.h"

namespace tensorpipe_like::protocol {

// One transfer, still without its id, for each lane that a message takes.
using FetchPlan = std::vector<TransferState>;

// Groups `message.unfetched`, which is sorted and not empty, by lane. The plan
// is empty while a channel is still being tried.
absl::StatusOr<FetchPlan> PlanFetch(const Incoming& message,
                                    const ReceiveRequest& request,
                                    LaneChooser& chooser);

// Sorted indices, as runs: for each, the gap before it and its length.
void EncodeRuns(const std::vector<uint32_t>& tensors, WireWriter& out);

// Rejects an index that is not below `count`.
std::vector<uint32_t> DecodeRuns(WireReader& in, size_t count);

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_FETCH_PLAN_H_
