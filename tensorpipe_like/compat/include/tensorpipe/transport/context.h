#ifndef TENSORPIPE_TRANSPORT_CONTEXT_H_
#define TENSORPIPE_TRANSPORT_CONTEXT_H_

#include <memory>
#include <string>

#include "tensorpipe/common/export.h"

namespace tensorpipe::transport {

class Connection;
class Listener;

// Names a transport for tensorpipe::Context::registerTransport(), which takes
// only those that a create() has made. They own no thread or socket, so
// setId(), close() and join() have nothing to do. Thread-safe.
class TENSORPIPE_EXPORT Context {
 public:
  virtual ~Context() = default;

  // Whether it can work in this process.
  virtual bool isViable() const = 0;

  // An opaque argument for channel::mpt::create(). It opens no socket.
  virtual std::shared_ptr<Listener> listen(std::string address) = 0;

  // Throws std::runtime_error: a transport works only under a pipe.
  virtual std::shared_ptr<Connection> connect(std::string address) = 0;

  // Equal for transports of one kind. Whether two of them reach each other is
  // found by trying.
  virtual const std::string& domainDescriptor() const = 0;
  virtual bool canCommunicateWithRemote(const std::string& remote) const {
    return remote == domainDescriptor();
  }

  virtual void setId(std::string id) = 0;
  virtual void close() = 0;
  virtual void join() = 0;
};

}  // namespace tensorpipe::transport

#endif  // TENSORPIPE_TRANSPORT_CONTEXT_H_
