// Processes that are killed and started again, under the same name or address.
#include <unistd.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/faults/party.h"

namespace tensorpipe_like::test {
namespace {

// Each side sends a bulk message whose pattern is `seed`.
void Exchange(const Party& party, const Pipe& pipe, uint64_t seed) {
  const Operation send = pipe.AsyncSend(party.NewMessage(kLarge, seed));
  EXPECT_OK(party.Receive(pipe, seed));
  EXPECT_OK(send.Wait());
}

void Work(Side& side, const Path& path) {
  const Party party({.name = "worker", .peer_timeout = kNever}, path.source,
                    path.sharing());
  const uint64_t life = std::stoull(side.Hear());
  ASSERT_OK_AND_ASSIGN(
      const Pipe pipe,
      party.context.Connect(side.Hear(), {.paths = PolicyFor(path)}));
  Exchange(party, pipe, life);
  side.Barrier();
  side.AwaitKill();
}

TEST_P(ProcessFaults, AWorkerThatIsStartedAgainConnectsLikeANewPeer) {
  const Path& path = GetParam();
  const int usual_lives = path.uses_cuda() ? 2 : 6;
  const uint64_t lives = SweepsAreFull() ? 50 : usual_lives;
  const auto serve = [&] {
    const Party party({.peer_timeout = kNever}, path.target, path.sharing());
    ASSERT_OK_AND_ASSIGN(
        const Listener listener,
        party.context.Listen(path.url, {.paths = PolicyFor(path)}));
    std::vector<Pipe> pipes;
    std::unique_ptr<Peer> worker;
    Operation unwanted;
    const auto expect_last_is_lost = [&] {
      worker->process().Kill();
      EXPECT_CAUSE(unwanted.Wait(), kPeerLost);
      EXPECT_CAUSE(pipes.back().Receive(), kPeerLost);
    };
    for (uint64_t life = 0; life < lives; ++life) {
      // A host that dies says nothing, so the old pipe may still seem open.
      if (life % 2 == 1) worker->process().Stop();
      if (life % 2 == 0 && life > 0) worker->process().Kill();
      auto successor = std::make_unique<Peer>();
      successor->side().Tell(absl::StrCat(life));
      successor->side().Tell(listener.url());
      Pipe pipe = OrDie(listener.Accept());
      Exchange(party, pipe, life);
      successor->side().Barrier();
      EXPECT_EQ(pipe.peer_name(), "worker");
      EXPECT_EQ(pipe.Describe().transport, path.transport);

      if (life > 0) expect_last_is_lost();
      worker = std::move(successor);
      // No later worker may get it, and no earlier one's death may fail it.
      unwanted = pipe.AsyncSend(party.NewMessage(kLarge, lives));
      EXPECT_OK(pipe.status());
      pipes.push_back(std::move(pipe));
    }
    expect_last_is_lost();
  };
  RunWithPeers(serve, [&](Side& side) { Work(side, path); });
}

void ListenUntilKilled(Side& side) {
  const Party party({.name = "server", .peer_timeout = kNever}, Device::Cpu());
  const Listener listener = OrDie(party.context.Listen(side.Hear()));
  side.Tell(listener.url());
  const Pipe pipe = OrDie(listener.Accept());
  Exchange(party, pipe, 1);
  side.Barrier();
  side.AwaitKill();
}

// The later listeners ask for the address that the first one took.
void RestartListenerAt(std::string url, const PathPolicy& paths = {}) {
  SCOPED_TRACE(url);
  const Party party({.peer_timeout = kNever}, Device::Cpu());
  // The old pipes stay, and with them whatever the kernel keeps for them.
  std::vector<Pipe> pipes;
  for (int life = 0; life < 3; ++life) {
    absl::StatusOr<Pipe> pipe;
    const auto start_connecting = [&] {
      return party.context.AsyncConnect(
          url, {.timeout = kNever, .wait_for_listener = true, .paths = paths},
          [&pipe](absl::StatusOr<Pipe> result) { pipe = std::move(result); });
    };
    // Once the address is known, the client is there first.
    Operation connect = life > 0 ? start_connecting() : Operation();
    Peer server;
    server.side().Tell(url);
    url = server.side().Hear();
    if (life == 0) connect = start_connecting();
    OrDie(connect.Wait());
    Exchange(party, *pipe, 1);
    server.side().Barrier();

    server.process().Kill();
    EXPECT_CAUSE(pipe->Receive(), kPeerLost);
    EXPECT_CODE(party.context.Connect(url), kUnavailable);
    pipes.push_back(*std::move(pipe));
  }
}

TEST(Restart, OfAListenerOnItsTcpPort) {
  RunWithPeers(
      [] {
        RestartListenerAt(kAnyTcpUrl);
        RestartListenerAt(kAnyTcpUrl, {.require = {"tcp"}});
      },
      ListenUntilKilled);
}

TEST(Restart, OfAListenerOnItsShmName) {
  RunWithPeers([] { RestartListenerAt(kAnyShmUrl); }, ListenUntilKilled);
}

TEST(Restart, OfAListenerOnItsShmPath) {
  RunWithPeers(
      [] {
        const std::string file =
            absl::StrCat(testing::TempDir(), "tpl-restart-", getpid());
        RestartListenerAt("shm://" + file);
        EXPECT_TRUE(std::filesystem::remove(file)) << "No stale file was met.";
      },
      ListenUntilKilled);
}

}  // namespace
}  // namespace tensorpipe_like::test
