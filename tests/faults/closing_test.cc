// Every way to end a pipe ends, whatever the peer does.
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/faults/party.h"

namespace tensorpipe_like::test {
namespace {

enum class Conduct { kStopped, kNotReceiving, kHolding, kFlooding, kKilled };
constexpr int kConductCount = 5;

enum class Ending { kClosePipe, kCloseContext, kDestroyPipe, kDestroyContext };
constexpr int kEndingCount = 4;

// More than the credit, and than a ring or a socket holds.
constexpr int kBacklog = 70;

// No credit holds it back, since it withdraws what is not taken at once.
void Flood(const Party& party, const Pipe& pipe) {
  const Message message = party.NewMessage(kLarge, 0);
  absl::Status status = pipe.Send(message);
  while (status.ok() || absl::IsDeadlineExceeded(status)) {
    status = pipe.Send(message, {.timeout = absl::Microseconds(20)});
  }
  EXPECT_CAUSE(status, kPeerClosed);
}

void Misbehave(Side& side, const Path& path) {
  const auto conduct = static_cast<Conduct>(std::stoi(side.Hear()));
  const Party party({.name = "victim", .peer_timeout = kNever}, path.target,
                    path.sharing());
  const Pipe pipe =
      OrDie(ConnectSides(side, party.context, path.url, PolicyFor(path)));
  IncomingMessage held;
  if (conduct == Conduct::kHolding) held = OrDie(pipe.ReceiveDescriptor());
  side.Barrier();

  if (conduct == Conduct::kKilled) return side.AwaitKill();
  if (conduct == Conduct::kFlooding) {
    Flood(party, pipe);
    return side.Barrier();
  }
  side.Barrier();
  WaitUntil([&] { return HasCause(pipe.status(), Cause::kPeerLost); });
  if (conduct == Conduct::kHolding) {
    EXPECT_CAUSE(held.Receive(party.OnOwnDevice()), kPeerLost);
  }
  EXPECT_OK(pipe.Close());
}

// The side that ends the pipe. It has `limit` to do so.
class Closer {
 public:
  Closer(Side& side, const Path& path, absl::Duration limit)
      : party(std::make_unique<Party>(
            ContextOptions{.peer_timeout = kNever,
                           .linger = limit,
                           .log_sink = [](const LogRecord&) {}},
            path.source)),
        pipe(OrDie(ConnectSidesKeeping(listener, side, party->context, path.url,
                                       PolicyFor(path)))),
        limit_(limit) {}

  // A destructor has no result.
  std::optional<absl::Status> End(Ending ending) {
    Checkpoint("ending the pipe");
    if (ending == Ending::kClosePipe) return pipe.Close({.timeout = limit_});
    if (ending == Ending::kCloseContext) {
      return party->context.Close({.timeout = limit_});
    }
    if (ending == Ending::kDestroyPipe) pipe = Pipe();
    if (ending == Ending::kDestroyContext) party.reset();
    return std::nullopt;
  }

  std::unique_ptr<Party> party;
  Listener listener;
  Pipe pipe;

 private:
  const absl::Duration limit_;
};

// A peer that only sends is no reason to wait at all.
void EndAgainstAFlood(Side& side, const Path& path, Ending ending) {
  Closer closer(side, path, kNever);
  side.Barrier();
  EXPECT_OK(closer.party->Receive(closer.pipe, 0));
  EXPECT_OK(closer.pipe.ReceiveDescriptor());  // The flood has begun.
  EXPECT_OK(closer.End(ending).value_or(absl::OkStatus()));
  side.Barrier();
}

void EndWithSendsWaiting(Side& side, const Path& path, Conduct conduct,
                         Ending ending) {
  const bool kills = conduct == Conduct::kKilled;
  Closer closer(side, path, kills ? kNever : absl::Milliseconds(10));
  const Operation bulk =
      closer.pipe.AsyncSend(closer.party->NewMessage(kLarge, 0));
  side.Barrier();
  if (conduct == Conduct::kStopped) side.peer_process().Stop();
  const Message eager = closer.party->NewMessage(kEagerBytes, 1);
  Operation last;
  for (int i = 0; i < kBacklog; ++i) last = closer.pipe.AsyncSend(eager);
  const Operation receive = closer.pipe.AsyncReceive({}, {});

  const std::jthread killer([&] {
    EXPECT_CAUSE(receive.Wait(), kClosed);  // So the close has begun.
    if (kills) side.peer_process().Kill();
  });
  const std::optional<absl::Status> result = closer.End(ending);
  for (const Operation& send : {bulk, last}) {
    EXPECT_TRUE(
        HasCause(send.Wait(), kills ? Cause::kPeerLost : Cause::kClosed));
  }
  if (kills) {
    // A send of device memory may not have got as far as to succeed.
    if (result.has_value() && !path.source.is_cuda()) {
      EXPECT_CAUSE(*result, kPeerLost);
    }
    return;
  }
  if (result.has_value()) {
    EXPECT_CODE(*result, kDeadlineExceeded);
  }
  side.peer_process().Continue();
  side.Barrier();
}

// The quick run spreads the pairs of a conduct and an ending over the paths.
bool IsInSample(const Path& path, int pair) {
  const std::vector<Path> paths = PathsBetweenProcesses();
  return SweepsAreFull() || paths[pair % paths.size()].name == path.name;
}

TEST_P(ProcessFaults, ClosingEndsWhateverThePeerDoes) {
  const Path& path = GetParam();
  RunWithPeers(
      [&] {
        for (int pair = 0; pair < kConductCount * kEndingCount; ++pair) {
          if (!IsInSample(path, pair)) continue;
          const auto conduct = static_cast<Conduct>(pair % kConductCount);
          const auto ending = static_cast<Ending>(pair / kConductCount);
          SCOPED_TRACE(
              absl::StrFormat("conduct %d, ending %d", conduct, ending));
          FeedWatchdog();
          Peer peer;
          peer.side().Tell(std::to_string(static_cast<int>(conduct)));
          conduct == Conduct::kFlooding
              ? EndAgainstAFlood(peer.side(), path, ending)
              : EndWithSendsWaiting(peer.side(), path, conduct, ending);
        }
      },
      [&](Side& side) { Misbehave(side, path); });
}

}  // namespace
}  // namespace tensorpipe_like::test
