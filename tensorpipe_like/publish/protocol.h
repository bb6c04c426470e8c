// What subscribers say to publishers and relays, as the metadata of ordinary
// messages. docs/internals/wire.md has the rules.
#ifndef TENSORPIPE_LIKE_PUBLISH_PROTOCOL_H_
#define TENSORPIPE_LIKE_PUBLISH_PROTOCOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorpipe_like/message.h"
#include "tensorpipe_like/publish/outline.h"

namespace tensorpipe_like::publish {

// Requests travel under tag 0. The requester chooses the tags of data.
inline constexpr Tag kReplyTag = 1;

// Asks for the Listing of a name, now and whenever it changes.
struct WatchRequest {
  static auto Fields(auto& f) { return std::tie(f.name); }
  std::string name;
};

// Holds a snapshot, and asks for its Catalog. With a tag, its blocks are handed
// over under that.
struct DescribeRequest {
  static auto Fields(auto& f) { return std::tie(f.snapshot, f.tag); }
  std::string snapshot;
  uint64_t tag = 0;
};

// Holds a snapshot, and asks for a Source of these pieces of it.
struct JoinRequest {
  static auto Fields(auto& f) {
    return std::tie(f.snapshot, f.pieces, f.relay_url, f.relay_feed, f.rank,
                    f.failed_feed, f.avoids_relays, f.is_trial);
  }
  std::string snapshot;
  std::string pieces;
  std::string relay_url = {};  // Where the requester serves them in turn.
  std::string relay_feed = {};
  uint64_t rank = 0;             // From an earlier Source, if any.
  std::string failed_feed = {};  // A relay's that failed, or was too slow.
  uint64_t avoids_relays = 0;
  uint64_t is_trial = 0;  // It keeps its place, and tries the publisher.
};

// Asks a publisher or a relay for a feed's chunks. It has no reply: a refusal
// aborts the tag.
struct ReadRequest {
  static auto Fields(auto& f) {
    return std::tie(f.feed, f.first_chunk, f.end_chunk, f.tag);
  }
  std::string feed;
  uint64_t first_chunk = 0;
  uint64_t end_chunk = 0;
  uint64_t tag = 0;
};

// Lets go of the snapshot. It has no reply.
struct LeaveRequest {
  static auto Fields(auto& f) { return std::tie(f.goes_on_relaying); }
  uint64_t goes_on_relaying = 0;
};

// Says how many chunks have come lately. It is answered only if the requester
// is to try whether the publisher is much faster than its relay.
struct PaceRequest {
  static auto Fields(auto& f) {
    return std::tie(f.chunks, f.nanoseconds, f.vain_trials);
  }
  uint64_t chunks = 0;
  uint64_t nanoseconds = 0;
  uint64_t vain_trials = 0;
};

// Each ends the watch before it, and all but a PaceRequest end the read.
struct Request {
  using Body = std::variant<WatchRequest, DescribeRequest, JoinRequest,
                            ReadRequest, LeaveRequest, PaceRequest>;
  uint64_t number = 0;  // Its replies repeat this.
  Body body;
};

struct Reply {
  uint64_t number = 0;
  absl::StatusOr<std::string> body;  // kNotFound if the snapshot is gone.
};

// Which run a publisher may be of. Times are nanoseconds on its own clock.
struct Lineage {
  static auto Fields(auto& f) {
    return std::tie(f.run, f.clock, f.begun, f.cohort);
  }
  std::string run;    // Empty if it is not known.
  std::string clock;  // Publishers that name the same one read the same.
  uint64_t begun = 0;
  std::string cohort = {};
};

// A snapshot, and what its publisher had published under that name by then.
struct Version {
  static auto Fields(auto& f) {
    return std::tie(f.version, f.snapshot, f.taken, f.first_taken, f.history,
                    f.pass, f.is_chosen);
  }
  uint64_t version = 0;
  std::string snapshot;  // Random, so a restarted publisher has another.
  uint64_t taken = 0;
  uint64_t first_taken = 0;
  uint64_t history = 0;  // A digest of the numbers, this one included.
  // Zero for a number above all earlier ones. Otherwise a digest that changes
  // each time that the publisher goes back.
  uint64_t pass = 0;
  // By the program. A default number is one publisher's own count, which a rank
  // that has restarted, or a spare, would give to another step.
  uint64_t is_chosen = 0;
};
using Versions = std::vector<Version>;  // The oldest first.

struct Listing {
  Lineage lineage;
  uint64_t now = 0;
  Versions versions = {};
};

struct Source {
  static auto Fields(auto& f) { return std::tie(f.url, f.feed, f.rank); }
  std::string url;  // Empty for the publisher itself.
  std::string feed;
  uint64_t rank = 0;
};

// One of a publisher's shards.
struct Entry {
  static Entry Of(const Outline& outline, uint64_t origin) {
    return {outline.name, std::make_shared<Extent>(outline), origin};
  }

  std::string name;
  // A decoded catalog has each only once. A model has few, and a pull may hold
  // millions of entries.
  std::shared_ptr<const Extent> extent;
  uint64_t origin = 0;  // The first shard that is the same memory.
  uint64_t block = 0;   // Of the snapshot, where it lies without gaps.
  uint64_t start = 0;
};
using Catalog = std::vector<Entry>;

std::string Encode(const Request& request);
std::string Encode(const Reply& reply);
std::string Encode(const Listing& listing);
std::string Encode(const Source& source);
std::string Encode(const Catalog& catalog);
std::string Encode(const Piece& piece);  // A list is these, one after another.

// Any input is safe, and what they give is valid in itself. Their errors have
// Cause::kPeerFaulty.
absl::StatusOr<Request> DecodeRequest(std::string_view bytes);
absl::StatusOr<Reply> DecodeReply(std::string_view bytes);
absl::StatusOr<Listing> DecodeListing(std::string_view bytes);
absl::StatusOr<Source> DecodeSource(std::string_view bytes);
absl::StatusOr<Catalog> DecodeCatalog(std::string_view bytes);
absl::StatusOr<std::vector<TensorView>> DecodePieces(
    std::string_view bytes, const std::vector<TensorView>& shards);

absl::Status Malformed(std::string_view what);

// The pieces that travel as one message.
using Chunk = std::vector<Tensor>;
uint64_t BytesOf(const Chunk& chunk);

// A relay passes on only whole chunks, so each hop adds the time of one.
size_t ChunkBytes(size_t total_bytes);

// Both ends group a feed's pieces alike. A chunk's first tensor is named for
// its number, so that no receive takes another chunk than its own.
std::vector<Chunk> IntoChunks(std::vector<TensorView> pieces);

}  // namespace tensorpipe_like::publish

#endif  // TENSORPIPE_LIKE_PUBLISH_PROTOCOL_H_
