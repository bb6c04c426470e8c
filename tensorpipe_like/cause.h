#ifndef TENSORPIPE_LIKE_CAUSE_H_
#define TENSORPIPE_LIKE_CAUSE_H_

#include <string_view>

#include "absl/status/status.h"

namespace tensorpipe_like {

// Why an operation failed, where the status code alone cannot tell. Each value
// says which code it comes with. Later releases may add values.
enum class Cause {
  kOther,  // Success, or an error that its code describes.

  // The pipe is over.
  kClosed,       // kCancelled: this side closed the pipe, listener or context.
  kPeerClosed,   // kOutOfRange: the peer closed the pipe cleanly.
  kPeerLost,     // kUnavailable: the peer died or aborted, or the link broke.
  kPeerSilent,   // kUnavailable: nothing was heard for the peer timeout.
  kPeerFaulty,   // kDataLoss: the peer broke the protocol.
  kOutOfMemory,  // kResourceExhausted: this side had no memory for the pipe.

  // The pipe goes on.
  kMismatch,   // kInvalidArgument: wrong targets. The message is still there.
  kWithdrawn,  // kAborted: the sender cancelled the message being received.
  kDropped,    // Any code: this receive had taken a message, which is now lost.
  kNoPath,     // kFailedPrecondition: every allowed path was refused.

  // kResourceExhausted: past one of this side's Limits, or the peer's. The pipe
  // goes on, if there is one.
  kOverLimit,
};

Cause CauseOf(const absl::Status& status);

// An error for which CauseOf() gives `cause`.
absl::Status MakeError(absl::StatusCode code, Cause cause,
                       std::string_view message);

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_CAUSE_H_
