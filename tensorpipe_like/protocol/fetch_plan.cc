#include "tensorpipe_like/protocol/fetch_plan.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::protocol {
namespace {

// All that the choice of a lane depends on. Neighbours are often alike.
struct Need {
  bool operator==(const Need&) const = default;

  Route route;
  size_t bytes;
  bool is_shared;
};

Route RouteOf(uint32_t tensor, const Incoming& message,
              const ReceiveRequest& request) {
  return {message.descriptor.tensors[tensor].source_device,
          request.PlacementOf(tensor).device};
}

// Zero for a message with several routes, which no one lane could take whole.
size_t BytesOnOneRoute(const Incoming& message, const ReceiveRequest& request) {
  const Route first =
      RouteOf(message.bulk_tensors[message.unfetched[0]], message, request);
  size_t bytes = 0;
  for (const uint32_t bulk_index : message.unfetched) {
    const uint32_t tensor = message.bulk_tensors[bulk_index];
    if (RouteOf(tensor, message, request) != first) return 0;
    bytes += request.PlacementOf(tensor).memory.size;
  }
  return bytes;
}

}  // namespace

absl::StatusOr<FetchPlan> PlanFetch(const Incoming& message,
                                    const ReceiveRequest& request,
                                    LaneChooser& chooser) {
  FetchPlan plan;
  auto transfer = plan.end();
  std::optional<Need> last_need;
  const size_t message_bytes = BytesOnOneRoute(message, request);
  for (const uint32_t bulk_index : message.unfetched) {
    const uint32_t tensor = message.bulk_tensors[bulk_index];
    const Placement& target = request.PlacementOf(tensor);
    const Need need = {RouteOf(tensor, message, request), target.memory.size,
                       message.bulk_is_shared[bulk_index]};
    if (need != last_need) {
      last_need = need;
      TPL_ASSIGN_OR_RETURN(const uint64_t lane,
                           chooser.Choose(need.route, need.bytes, message_bytes,
                                          need.is_shared));
      if (lane == LaneChooser::kStillTrying) return FetchPlan();
      transfer = std::find_if(
          plan.begin(), plan.end(),
          [lane](const TransferState& each) { return each.lane == lane; });
      if (transfer == plan.end()) {
        transfer = plan.insert(
            plan.end(),
            {.lane = lane,
             .confirmed = !chooser.TraitsOf(lane).sent_means_landed});
      }
      // Most often the first lane takes all.
      if (plan.size() == 1) {
        transfer->tensors.reserve(message.unfetched.size());
        transfer->regions.reserve(message.unfetched.size());
      }
    }
    transfer->tensors.push_back(bulk_index);
    transfer->regions.push_back(target.memory);
  }
  return plan;
}

void EncodeRuns(const std::vector<uint32_t>& tensors, WireWriter& out) {
  WireWriter runs;
  uint64_t run_count = 0;
  uint32_t last_end = 0;
  for (size_t first = 0; first < tensors.size(); ++run_count) {
    size_t end = first + 1;
    while (end < tensors.size() && tensors[end] == tensors[end - 1] + 1) ++end;
    runs.Number(tensors[first] - last_end).Number(end - first);
    last_end = tensors[end - 1] + 1;
    first = end;
  }
  out.Number(run_count).Rest(runs.view());
}

std::vector<uint32_t> DecodeRuns(WireReader& in, size_t count) {
  std::vector<uint32_t> tensors;
  size_t tensor = 0;
  for (uint64_t runs = in.NumberUpTo(count); runs > 0; --runs) {
    tensor += in.NumberUpTo(count - tensor);
    const size_t end = tensor + in.NumberUpTo(count - tensor);
    const auto run = tensors.insert(tensors.end(), end - tensor, 0);
    std::iota(run, tensors.end(), std::exchange(tensor, end));
  }
  return tensors;
}

}  // namespace tensorpipe_like::protocol
