// Two connected contexts in one thread's hands.
#ifndef TESTS_API_LINK_H_
#define TESTS_API_LINK_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "tensorpipe_like/tensorpipe_like.h"
#include "tests/support/connect.h"
#include "tests/support/or_die.h"
#include "tests/support/pattern.h"
#include "tests/support/test_buffer.h"

namespace tensorpipe_like::test {

// A size that rides inline, and one whose send waits for the receive.
inline constexpr size_t kSmall = 100;
inline constexpr size_t kLarge = 300 * kKiB;

// For waits that are meant to run out.
inline constexpr absl::Duration kBriefly = absl::Milliseconds(20);

inline Context NewContext(const ContextOptions& options = {}) {
  return OrDie(Context::Create(options));
}

// The client may have manual progress. The server needs its thread.
struct Link {
  explicit Link(Context client_side = NewContext({.name = "client"}),
                Context server_side = NewContext({.name = "server"}))
      : client_context(std::move(client_side)),
        server_context(std::move(server_side)) {}

  absl::Status Connect(const std::string& url = kAnyTcpUrl,
                       const PathPolicy& client_paths = {},
                       const PathPolicy& server_paths = {}) {
    auto listening = server_context.Listen(url, {.paths = server_paths});
    if (!listening.ok()) return listening.status();
    listener = *std::move(listening);
    auto connected =
        client_context.Connect(listener.url(), {.paths = client_paths});
    if (!connected.ok()) return connected.status();
    client = *std::move(connected);
    server = OrDie(listener.Accept());
    return absl::OkStatus();
  }

  Context client_context;
  Context server_context;
  Listener listener;
  Pipe client;
  Pipe server;
};

inline Link Connected(const ContextOptions& client = {.name = "client"}) {
  Link link(NewContext(client));
  OrDie(link.Connect());
  return link;
}

// One tensor of patterned bytes, which the message owns.
inline Message PatternMessage(size_t size, uint64_t seed = 0) {
  auto bytes = std::make_shared<std::string>(PatternString(size, seed));
  return {.tensors = {{.view = TensorView::Bytes(bytes->data(), size),
                       .owner = bytes}}};
}

inline absl::Status ReceivePattern(const Pipe& pipe, size_t size,
                                   uint64_t seed = 0) {
  std::string bytes(size, '\0');
  const absl::Status status =
      pipe.ReceiveInto({{.view = TensorView::Bytes(bytes.data(), size)}})
          .status();
  return status.ok() ? CheckPattern(bytes.data(), size, seed) : status;
}

// OK if a message of `size` bytes gets across whole.
inline absl::Status Deliver(const Pipe& from, const Pipe& to,
                            size_t size = kLarge) {
  const Operation send = from.AsyncSend(PatternMessage(size, size));
  const absl::Status received = ReceivePattern(to, size, size);
  if (!received.ok()) send.Cancel();
  const absl::Status sent = send.Wait();
  return received.ok() ? sent : received;
}

}  // namespace tensorpipe_like::test

#endif  // TESTS_API_LINK_H_
