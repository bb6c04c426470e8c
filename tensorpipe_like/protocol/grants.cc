#include "tensorpipe_like/protocol/grants.h"

#include <algorithm>
#include <optional>

namespace tensorpipe_like::protocol {
namespace {

constexpr absl::Duration kGrantDelay = absl::Microseconds(100);

// A busy host makes some fetches this slow, but only a long link makes all.
constexpr absl::Duration kSlowFetch = absl::Milliseconds(1);
constexpr int kSlowFetchesOfALongLink = 8;

// Each timing empties the link, so they become rare.
constexpr uint64_t kLongestReach = 4096;

// So that the allowance cannot overflow.
constexpr size_t kLargestWindow = size_t{1} << 40;

}  // namespace

// Where calls are cheap, so is a fetch.
Granter::Granter(Link& link, LaneChooser& chooser, const GrantTerms& terms)
    : link_(link),
      chooser_(chooser),
      terms_{std::min(terms.ahead_bytes, kLargestWindow), terms.eager_bytes},
      enabled_(terms.ahead_bytes > 0 && link.stream->traits.costly_calls) {}

// Only a receive that needs no preparation takes a payload without a copy.
bool Granter::ExpectsBulk(const ReceiveRequest& request,
                          uint64_t next_id) const {
  using Kind = ReceiveRequest::Kind;
  if (request.impatient || request.kind == Kind::kDescriptor) return false;
  if (request.kind == Kind::kAllocate) {
    return next_id < bulk_likely_end_ && !request.options->allocator &&
           request.options->device.value_or(Device::Cpu()).is_cpu();
  }
  size_t bytes = 0;
  for (const Placement& target : request.target_placements) {
    if (!target.device.is_cpu()) return false;
    bytes += target.memory.size;
  }
  return bytes > terms_.eager_bytes && bytes <= kMaxPayloadBytes &&
         request.layouts.empty();
}

void Granter::Await(uint64_t end) {
  if (end <= given_.end) return;
  if (!owes()) due_ = link_.loop.Now() + kGrantDelay;
  awaited_end_ = end;
}

void Granter::Advance(uint64_t next_id, uint64_t end) {
  end = std::min(end, awaited_end_);
  if (end > next_id && link_.loop.Now() < due_) return;
  awaited_end_ = 0;
  if (end > next_id) Extend(end);
}

void Granter::OnLoneFetch() {
  timing_ = enabled_;
  if (timing_) fetched_at_ = link_.loop.Now();
}

void Granter::EndTiming(uint64_t next_id) {
  timing_ = false;
  const absl::Duration took = link_.loop.Now() - fetched_at_;
  if (took < kSlowFetch) {
    slow_fetches_ = 0;
    reach_ = kShortestReach;
    return;
  }
  if (slow_fetches_ == 0 || took < quickest_slow_fetch_) {
    quickest_slow_fetch_ = took;
  }
  slow_fetches_ = std::min(slow_fetches_ + 1, kSlowFetchesOfALongLink);
  if (slow_fetches_ < kSlowFetchesOfALongLink || next_id < read_ahead_end_) {
    return;
  }
  // A timing costs some round trips, so the longer those are, the rarer it is.
  const uint64_t slowness = quickest_slow_fetch_ / kSlowFetch;
  read_ahead_end_ = next_id + std::min(slowness * reach_, kLongestReach);
  reach_ = std::min(2 * reach_, kLongestReach);
  Extend(read_ahead_end_);
}

absl::Status Granter::Charge(uint64_t message_id, size_t bytes) {
  if (!given_.Covers(message_id, bytes) || charged_ >= given_.allowance) {
    return ProtocolError("a message is sent whole without a grant");
  }
  charged_ += bytes;
  return absl::OkStatus();
}

void Granter::Release(size_t bytes) {
  released_ += bytes;
  const uint64_t untold = released_ + terms_.ahead_bytes - given_.allowance;
  if (untold >= terms_.ahead_bytes / 8) Send();
}

void Granter::Extend(uint64_t end) {
  const std::optional<LaneChooser::OwnLane> own = chooser_.LaneOnThePipe();
  if (!own.has_value() || end <= given_.end) return;
  given_.end = end;
  given_.lane = own->lane;
  // It never falls, since a message may be on its way.
  given_.most_bytes = std::max<uint64_t>(
      given_.most_bytes, std::min(own->most_bytes, terms_.ahead_bytes));
  Send();
}

void Granter::Send() {
  given_.allowance = released_ + terms_.ahead_bytes;
  link_.Send(FrameType::kGrant,
             WireWriter().Number(given_.end, given_.lane, given_.most_bytes,
                                 given_.allowance));
}

}  // namespace tensorpipe_like::protocol
