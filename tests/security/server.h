#ifndef TESTS_SECURITY_SERVER_H_
#define TESTS_SECURITY_SERVER_H_

#include <string>

#include "tests/api/link.h"
#include "tests/support/log_book.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {

inline PathPolicy TcpOnly() { return {.require = {"tcp"}}; }

// A listener with its log, and a context to reach it from.
struct Server {
  explicit Server(const Limits& limits = {})
      : context(NewContext(
            {.name = "server", .log_sink = log.sink(), .limits = limits})) {}

  void Listen(const ListenOptions& options = {},
              const std::string& url = kAnyTcpUrl) {
    listener = OrDie(context.Listen(url, options));
  }

  absl::StatusOr<Pipe> Connect(const ConnectOptions& options = {}) const {
    return client_context.Connect(listener.url(), options);
  }

  bool HasPipe() const {
    return listener.Accept({.timeout = absl::ZeroDuration()}).ok();
  }

  LogBook log;
  const Context context;
  const Context client_context = NewContext({.name = "client"});
  Listener listener;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_SECURITY_SERVER_H_
