#ifndef TENSORPIPE_LIKE_PUBLISHER_H_
#define TENSORPIPE_LIKE_PUBLISHER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorpipe_like/context.h"
#include "tensorpipe_like/options.h"
#include "tensorpipe_like/shard.h"

namespace tensorpipe_like {

namespace publish {
class PublisherState;
}  // namespace publish

struct PublisherOptions {
  ListenOptions listen = {};

  // It has a context of its own, so that the program's callbacks cannot delay
  // it. That always has a background thread.
  ContextOptions context = {};

  // How many snapshots of each name it keeps, from 1. With more than one, the
  // oldest goes as the next is begun, and gives that its memory.
  size_t keep = 2;

  // A reader that is under way keeps its snapshot even if that is no longer
  // among those. It loses it after it has stood still for this long, or up to
  // twice that. The memory that it may have mapped is then freed, not reused.
  absl::Duration stall_timeout = absl::Seconds(60);

  // Names one start of the job, in up to 256 bytes: the same on all its ranks,
  // and another whenever it goes back to a checkpoint. Shards of different runs
  // are never joined. Unless all publishers name theirs, a version is joined
  // only if all had begun before any took its snapshot.
  //
  // A publisher begins with its first snapshot of that name. But if all have
  // published the same numbers and are of one cohort, each began when its
  // process loaded the library or was forked. If that has closed another
  // publisher, it began at that close, or on a fixed address when it was made.
  std::string run = {};

  // Names the processes that a launcher started together, in up to 256 bytes.
  // It tells a spare from a slow rank. Unlike `run` it vouches for nothing, so
  // a framework can fill it in without knowing of the job's checkpoints.
  std::string cohort = {};
};

struct PublishOptions {
  // It must be above those of this name that are held. Default: one above the
  // highest so far, or 0. That is only this publisher's count, so a subscriber
  // with several publishers refuses it: give them the training step.
  //
  // A number that is used again after Retire() is joined only among publishers
  // that have gone back to it equally often.
  std::optional<uint64_t> version = {};

  // Each name has its own versions. A publisher keeps a small record of every
  // name until it is destroyed.
  std::string name = {};

  // Converts the floating-point tensors, as CopyOptions::convert does.
  std::optional<DType> dtype = {};

  // Where the snapshot lies. Default: each shard's own device.
  std::optional<Device> device = {};

  // False takes no snapshot, and serves the views themselves until Retire()
  // returns. Each read waits for their streams. `keep` does not count such a
  // version, and it takes no dtype, device or view with a block list.
  bool copy = true;
};

// Serves versions of a set of tensors to any number of subscribers, with no
// further call by the program. A reader that is slow, stopped or dead delays
// neither it nor the others. Whoever may connect can read all that it holds.
//
// Thread-safety: the const methods may be called from any threads at once, but
// not from its context's callbacks or log sink.
//
// Errors: nothing throws. Calls on an empty (default-made or moved-from)
// publisher, or on one inherited through fork(), give kFailedPrecondition.
class Publisher {
 public:
  // Listens on `url`, as Context::Listen() does.
  static absl::StatusOr<Publisher> Create(std::string_view url,
                                          const PublisherOptions& options = {});

  Publisher() = default;
  Publisher(Publisher&& other) noexcept = default;
  Publisher& operator=(Publisher&& other) noexcept;

  // Calls Close().
  ~Publisher();

  // As a Listener's.
  std::string url() const;
  std::vector<std::string> urls() const;

  // Its own, which lives as long as it does. Use it to register back ends, or
  // to allocate memory that is published without a copy.
  const Context& context() const;

  // Takes a snapshot of the shards, after the work on their streams, and gives
  // its version. The program may then change them. Views that are the same
  // memory are stored once. Shards of several publishers that cover the same
  // elements are replicas, and must hold the same values.
  //
  // A bad shard is kInvalidArgument, with its name, and changes nothing.
  absl::StatusOr<uint64_t> Publish(const std::vector<Shard>& shards,
                                   const PublishOptions& options = {}) const;

  // Stops serving one version of `name`, or by default all. Afterwards nothing
  // reads memory that was published without a copy, and its owners are gone.
  // That waits for no reader. Those of a snapshot finish by themselves.
  absl::Status Retire(std::string_view name = {},
                      std::optional<uint64_t> version = {}) const;

  // Retires everything, and ends every connection. Later calls fail with
  // Cause::kClosed. What subscribers have fetched can still be applied.
  void Close() const;

 private:
  std::shared_ptr<publish::PublisherState> state_;
};

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_PUBLISHER_H_
