// Times how soon an operation in a stream of transfers ends, after something
// that should end it.
#ifndef BENCHMARKS_REACTION_TRIALS_H_
#define BENCHMARKS_REACTION_TRIALS_H_

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorpipe_like/device.h"

namespace programs {

namespace tpl = tensorpipe_like;

struct Path {
  std::string transport;
  std::string channel;
  tpl::Device source = {};
  tpl::Device target = {};
};

enum class Event {
  kKill,      // The peer gets SIGKILL.
  kStop,      // The peer gets SIGSTOP.
  kCancel,    // The operation is cancelled.
  kDeadline,  // Its timeout passes.
};

struct Trial {
  Path path;
  Event event = Event::kKill;
  bool peer_is_stopped = false;  // Before a cancellation or a deadline.
  bool sends = false;            // This end. The peer does the opposite.
  size_t tensor_bytes = 0;
  absl::Duration peer_timeout;

  // When the event comes, as a part of the time that one transfer takes.
  double moment = 0;
};

// The time from the event to the end of the operation under way, or of the next
// if that one succeeds. It is an error if that ends for another cause.
// It forks, and so needs a process without contexts or CUDA.
absl::StatusOr<absl::Duration> TimeReaction(const Trial& trial);

}  // namespace programs

#endif  // BENCHMARKS_REACTION_TRIALS_H_
