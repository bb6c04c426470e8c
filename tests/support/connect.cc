#include "tests/support/connect.h"

#include "tensorpipe_like/listener.h"
#include "tests/support/or_die.h"

namespace tensorpipe_like::test {

Credentials TestSecret() {
  return OrDie(Credentials::FromSecret("a secret for tests only"));
}

absl::StatusOr<Pipe> ConnectSides(Side& side, const Context& context,
                                  const std::string& url,
                                  const PathPolicy& paths) {
  Listener listener;
  return ConnectSidesKeeping(listener, side, context, url, paths);
}

absl::StatusOr<Pipe> ConnectSidesKeeping(Listener& kept, Side& side,
                                         const Context& context,
                                         const std::string& url,
                                         const PathPolicy& paths) {
  if (side.is_peer()) return context.Connect(side.Hear(), {.paths = paths});
  absl::StatusOr<Listener> listener = context.Listen(url, {.paths = paths});
  if (!listener.ok()) return listener.status();
  kept = *std::move(listener);
  side.Tell(kept.url());
  // As long as the peer's Connect() goes on trying.
  return kept.Accept({.timeout = ConnectOptions().timeout});
}

BytesByChannel CarriedBytes(const TrafficInfo& traffic) {
  BytesByChannel carried;
  for (const ChannelInfo& channel : traffic.channels) {
    if (channel.bytes > 0) carried[channel.name] += channel.bytes;
  }
  return carried;
}

}  // namespace tensorpipe_like::test
