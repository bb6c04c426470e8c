#ifndef TENSORPIPE_CORE_LISTENER_H_
#define TENSORPIPE_CORE_LISTENER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "tensorpipe/common/error.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe_like::compat {
class ListenerCore;
}  // namespace tensorpipe_like::compat

namespace tensorpipe {

class Pipe;

// Takes pipes at one or more URLs. It may outlive its context, and any threads
// may call it at once.
class TENSORPIPE_EXPORT Listener final {
 public:
  using accept_callback_fn =
      std::function<void(const Error&, std::shared_ptr<Pipe>)>;

  // For the library. Listeners come from Context::listen().
  explicit Listener(
      std::shared_ptr<tensorpipe_like::compat::ListenerCore> core);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  // Calls close().
  ~Listener();

  // Gives one pipe, or an error and null. Callbacks run once each, in the order
  // of their calls. Pipes that come early wait.
  void accept(accept_callback_fn callback);

  // By the transports' registered names, with the ports and names that were
  // really taken. An unknown name throws std::runtime_error.
  const std::map<std::string, std::string>& addresses() const;
  const std::string& address(const std::string& transport) const;
  std::string url(const std::string& transport) const;

  // Frees the addresses, and fails pending and later accepts with
  // ListenerClosedError. Accepted pipes go on. It does not block.
  void close();

 private:
  const std::shared_ptr<tensorpipe_like::compat::ListenerCore> core_;
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_CORE_LISTENER_H_
