#ifndef TENSORPIPE_LIKE_SUBSCRIBER_H_
#define TENSORPIPE_LIKE_SUBSCRIBER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorpipe_like/context.h"
#include "tensorpipe_like/operation.h"
#include "tensorpipe_like/options.h"
#include "tensorpipe_like/shard.h"

namespace tensorpipe_like {

namespace publish {
struct Fetched;
class SubscriberState;
}  // namespace publish

struct SubscriberOptions {
  // For publishers and relays alike. A pull's own timeout and stop token take
  // the place of these, and `wait_for_listener` below that of theirs.
  ConnectOptions connect = {};

  // False fails a pull with kUnavailable if it cannot connect to a publisher,
  // at first or after a broken link.
  bool wait_for_listener = true;

  // A URL to listen on, so that other subscribers which want the same shards
  // read them from this one while it is still receiving, and until it begins
  // on the next version. They go on from another if it fails or is slow.
  std::string relay = {};
  ListenOptions listen = {};

  // It has a context of its own, which always has a background thread. Losing
  // a peer costs only a detour, so it gives up a silent one soon.
  ContextOptions context = {.peer_timeout = absl::Seconds(5)};
};

struct PullOptions {
  // For the wait and the transfer together. A later pull starts afresh.
  absl::Duration timeout = absl::InfiniteDuration();
  std::stop_token stop = {};

  std::string name = {};  // As in PublishOptions.
  uint64_t min_version = 0;

  // It is kNotFound once a publisher holds only later ones.
  uint64_t max_version = UINT64_MAX;

  // For Pull(): writes the targets as the data comes, and so needs no memory
  // for a copy of them. A pull that fails may then leave a mixture of versions,
  // and it relays nothing.
  bool in_place = false;

  // Hears how much of the data is on this host, once the total is known and
  // then after each chunk. It starts again if the pull must. It runs on the
  // pull's threads, one call at a time, and holds them up. It must not close
  // the subscriber. An exception from it is dropped.
  std::function<void(CallProgress)> on_progress = {};
};

// The tensor bytes that a subscriber has got so far, by where they came from.
struct SubscriberCounters {
  uint64_t publisher_bytes = 0;
  uint64_t relay_bytes = 0;
  uint64_t handed_over_bytes =
      0;  // They were read where the publisher has them.
};

// One version of some shards, all on this host. It needs neither its subscriber
// nor a publisher any more. Copies refer to the same data. Thread-safe.
class Update {
 public:
  Update() = default;

  uint64_t version() const;  // Zero for a default-made one.

  // Writes the targets with Context::Copy(), after the work on their streams.
  // They must be placed as those of the fetch were, and in the same order, or
  // it is Cause::kMismatch. Their memory may be any.
  absl::Status Apply(const std::vector<Shard>& targets) const;

 private:
  friend class publish::SubscriberState;

  std::shared_ptr<const publish::Fetched> fetched_;
};

// Reads shards from publishers that may be sharded otherwise. Only the wanted
// bytes cross, and replicas share the load. It connects when it first needs to,
// and again whenever a link breaks. It then goes on from where it was if the
// publisher still has that very snapshot, and otherwise starts afresh.
//
// From a publisher on this host it copies straight out of the snapshot. All
// else is staged in host memory, which it keeps for the next pull.
//
// Thread-safety: the const methods may be called from any threads at once, but
// not from its context's callbacks or log sink.
//
// Errors: nothing throws. A name that nobody publishes, or a region that nobody
// holds, is kNotFound. A wrong dtype or shape is Cause::kMismatch. Each names
// the tensor, and comes before any write. Calls on an empty (default-made or
// moved-from) subscriber, or on one inherited through fork(), give
// kFailedPrecondition.
class Subscriber {
 public:
  static absl::StatusOr<Subscriber> Create(
      const std::vector<std::string>& publisher_urls,
      const SubscriberOptions& options = {});

  Subscriber() = default;
  Subscriber(Subscriber&& other) noexcept = default;
  Subscriber& operator=(Subscriber&& other) noexcept;

  // Calls Close().
  ~Subscriber();

  // Its own, which lives as long as it does. Use it to register back ends.
  const Context& context() const;

  // Waits until every publisher holds a version that the options allow, and
  // gives the newest such. It passes over one whose snapshots may be of two
  // runs, as PublisherOptions::run says, and a timeout then names the cause.
  //
  // With several publishers, each must give PublishOptions::version. It is
  // kFailedPrecondition while the newest version of one has a default number,
  // and it passes over older versions that have.
  absl::StatusOr<uint64_t> AwaitVersion(const PullOptions& options = {}) const;

  // Brings that version of the targets to this host, and does not touch them.
  absl::StatusOr<Update> Fetch(const std::vector<Shard>& targets,
                               const PullOptions& options = {}) const;

  // Fetch() and Apply(), which gives the version. It is all or nothing: if it
  // fails the targets are untouched, unless their own device has failed. Once
  // it has begun to write, a timeout or a cancellation no longer fails it.
  absl::StatusOr<uint64_t> Pull(const std::vector<Shard>& targets,
                                const PullOptions& options = {}) const;

  // These do the same on a thread of their own, which then runs the callback.
  // That may do anything. Cancel them with PullOptions::stop. After an error
  // here nothing has begun, and the callback is dropped.
  absl::Status AsyncAwaitVersion(
      const PullOptions& options,
      Callback<absl::StatusOr<uint64_t>> callback) const;
  absl::Status AsyncFetch(const std::vector<Shard>& targets,
                          const PullOptions& options,
                          Callback<absl::StatusOr<Update>> callback) const;
  absl::Status AsyncPull(const std::vector<Shard>& targets,
                         const PullOptions& options,
                         Callback<absl::StatusOr<uint64_t>> callback) const;

  // They grow while a pull is under way.
  SubscriberCounters counters() const;

  // Ends the calls that are under way with Cause::kClosed, and waits until
  // their targets are free. It stops relaying, and ends every connection. It
  // closes its context too, or leaves that to the last Update that is alive.
  void Close() const;

 private:
  std::shared_ptr<publish::SubscriberState> state_;
};

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_SUBSCRIBER_H_
