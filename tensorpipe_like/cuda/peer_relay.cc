#include "tensorpipe_like/cuda/peer_relay.h"

#include <algorithm>
#include <array>
#include <vector>

#include "tensorpipe_like/cuda/kernel_copies.h"
#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::cuda {
namespace {

constexpr size_t kRelayHalfBytes = PeerRelay::kBufferBytes / 2;

// Cuts copies into rounds that fit half of the buffer.
class RelayRounds {
 public:
  explicit RelayRounds(absl::Span<const Copy> copies) : copies_(copies) {}

  bool done() const { return copies_.empty(); }

  void PlanNext(char* half) {
    packs.clear();
    unpacks.clear();
    for (size_t place = 0; !done();) {
      const Copy& copy = copies_.front();
      const size_t from_offset = copy.from_offset + taken_;
      // Elements keep their alignment, so that accesses stay wide.
      place += (from_offset - place) % kWidestAccess;
      if (place >= kRelayHalfBytes) return;
      const size_t size = std::min(copy.size - taken_, kRelayHalfBytes - place);
      packs.push_back({.to = half + place,
                       .from = copy.from,
                       .size = size,
                       .from_layout = copy.from_layout,
                       .from_offset = from_offset});
      unpacks.push_back({.to = copy.to,
                         .from = half + place,
                         .size = size,
                         .to_layout = copy.to_layout,
                         .to_offset = copy.to_offset + taken_});
      place += size;
      taken_ += size;
      if (taken_ == copy.size) {
        copies_.remove_prefix(1);
        taken_ = 0;
      }
    }
  }

  std::vector<Copy> packs;
  std::vector<Copy> unpacks;

 private:
  absl::Span<const Copy> copies_;
  size_t taken_ = 0;  // Of the first.
};

absl::Status OrderStreams(const OwnStream& first, const OwnStream& then) {
  TPL_ASSIGN_OR_RETURN(const auto event, first.Mark());
  return then.ComeAfter(*event);
}

}  // namespace

absl::Status PeerRelay::Start(const End& home, bool to_home,
                              absl::Span<const Copy> copies) const {
  const End peer = {stream_, *kernels_};
  const End& source = to_home ? peer : home;
  const End& target = to_home ? home : peer;
  TPL_RETURN_IF_ERROR(OrderStreams(home.stream, peer.stream));

  std::array<std::shared_ptr<Event>, 2> emptied;
  RelayRounds rounds(copies);
  for (size_t half = 0; !rounds.done(); half ^= 1) {
    rounds.PlanNext(static_cast<char*>(buffer_.get()) + half * kRelayHalfBytes);
    if (emptied[half] != nullptr) {
      TPL_RETURN_IF_ERROR(source.stream.ComeAfter(*emptied[half]));
    }
    TPL_RETURN_IF_ERROR(LaunchCopies(source.kernels, source.stream,
                                     rounds.packs, Coalesce::kTarget));
    TPL_RETURN_IF_ERROR(OrderStreams(source.stream, target.stream));
    TPL_RETURN_IF_ERROR(LaunchCopies(target.kernels, target.stream,
                                     rounds.unpacks, Coalesce::kSource));
    TPL_ASSIGN_OR_RETURN(emptied[half], target.stream.Mark());
  }
  return to_home ? absl::OkStatus() : OrderStreams(peer.stream, home.stream);
}

}  // namespace tensorpipe_like::cuda
