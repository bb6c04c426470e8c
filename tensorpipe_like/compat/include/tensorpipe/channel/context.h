#ifndef TENSORPIPE_CHANNEL_CONTEXT_H_
#define TENSORPIPE_CHANNEL_CONTEXT_H_

#include <cstddef>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensorpipe/common/buffer.h"
#include "tensorpipe/common/device.h"
#include "tensorpipe/common/export.h"
#include "tensorpipe/transport/context.h"

namespace tensorpipe::channel {

class Channel;

enum class Endpoint : bool { kConnect, kListen };

// Names a channel for tensorpipe::Context::registerChannel(), which takes only
// those that a create() has made. They own no thread or socket, so setId(),
// close() and join() have nothing to do. Thread-safe.
class TENSORPIPE_EXPORT Context {
 public:
  virtual ~Context() = default;

  // Whether it can work in this process. It does not initialise CUDA.
  virtual bool isViable() const = 0;

  // The devices that it serves, with a text that is equal for channels of one
  // kind. For a CUDA channel it initialises CUDA.
  virtual const std::unordered_map<Device, std::string>& deviceDescriptors()
      const = 0;
  virtual bool canCommunicateWithRemote(const std::string& local,
                                        const std::string& remote) const = 0;

  // Zero: channels share their pipe's connection.
  virtual size_t numConnectionsNeeded() const = 0;

  // Throws std::runtime_error: a channel works only under a pipe.
  virtual std::shared_ptr<Channel> createChannel(
      std::vector<std::shared_ptr<transport::Connection>> connections,
      Endpoint endpoint) = 0;

  virtual void setId(std::string id) = 0;
  virtual void close() = 0;
  virtual void join() = 0;
};

}  // namespace tensorpipe::channel

#endif  // TENSORPIPE_CHANNEL_CONTEXT_H_
