#ifndef TENSORPIPE_CORE_PIPE_H_
#define TENSORPIPE_CORE_PIPE_H_

#include <functional>
#include <memory>
#include <string>

#include "tensorpipe/common/error.h"
#include "tensorpipe/common/export.h"
#include "tensorpipe/core/message.h"
#include "tensorpipe/transport/context.h"

namespace tensorpipe_like::compat {
class PipeCore;
}  // namespace tensorpipe_like::compat

namespace tensorpipe {

// One end of a two-way, ordered stream of messages.
//
// Ownership: a call borrows the memory that its argument points to, until its
// callback runs. That happens exactly once, even after close(), and then the
// callback is destroyed. A pipe may outlive its context.
//
// Order: callbacks of one kind run in the order of their calls. Reads and
// writes do not wait for each other.
//
// Thread-safety: any threads may call it at once. See Context for callbacks.
//
// Errors: the first one ends the pipe, and every later callback gets it. Misuse
// ends the pipe with LogicError, and the call then throws std::runtime_error.
class TENSORPIPE_EXPORT Pipe final {
 public:
  using write_callback_fn = std::function<void(const Error&)>;
  using read_descriptor_callback_fn =
      std::function<void(const Error&, Descriptor)>;
  using read_callback_fn = std::function<void(const Error&)>;

  // For the library. Pipes come from Context::connect() and Listener::accept().
  explicit Pipe(std::shared_ptr<tensorpipe_like::compat::PipeCore> core);
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  // Calls close().
  ~Pipe();

  // Success means that the buffers are free, not that the peer has the message.
  // One with over 64 KiB of data waits for the peer's read(), except on a long
  // link. Misuse: null data, or a pair of devices that no registered channel
  // serves.
  void write(Message message, write_callback_fn callback);

  // Describes the next message. Each success needs one read(), at any later
  // time, and the next descriptor waits for that call.
  void readDescriptor(read_descriptor_callback_fn callback);

  // Takes the data of the message that was described last. Misuse: as for
  // write(), or there is no such message, or the allocation does not fit it.
  void read(Allocation allocation, read_callback_fn callback);

  // The connector's PipeOptions::remoteName(); for an accepted pipe, the peer's
  // ContextOptions::name(). The peer may choose that freely.
  const std::string& getRemoteName();

  // Fails pending and later calls with PipeClosedError, and does not block. The
  // peer can still read the messages whose writes have succeeded, unless a
  // write of its own fails first.
  void close();

 private:
  const std::shared_ptr<tensorpipe_like::compat::PipeCore> core_;
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_CORE_PIPE_H_
