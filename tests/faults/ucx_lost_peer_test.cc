// UCX's TCP transport can crash when its peer goes away in the middle of a call
// that sets up an endpoint. So the peer is killed before each of UCX's reads
// and writes in turn.
#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

#include "tests/api/link.h"
#include "tests/support/status.h"
#include "tests/support/variable.h"

namespace tensorpipe_like::test {
namespace {

bool IsUcxsTcpCall(int fd) {
  std::array<char, 16> thread = {};
  prctl(PR_GET_NAME, thread.data());
  int protocol = 0;
  socklen_t size = sizeof protocol;
  return std::string_view(thread.data()) == "tpl-ucx" &&
         getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
         protocol == IPPROTO_TCP;
}

class Ambush {
 public:
  void Lay(PeerProcess& victim, int calls_to_pass) {
    const std::lock_guard lock(mutex_);
    victim_ = &victim;
    calls_to_pass_ = calls_to_pass;
  }

  // Says whether it has struck.
  bool Lift() {
    const std::lock_guard lock(mutex_);
    victim_ = nullptr;
    return calls_to_pass_ < 0;
  }

  void BeforeCall(int fd) {
    if (victim_ == nullptr || !IsUcxsTcpCall(fd)) return;
    const std::lock_guard lock(mutex_);
    if (victim_ != nullptr && calls_to_pass_-- == 0) victim_.load()->Kill();
  }

 private:
  std::mutex mutex_;
  std::atomic<PeerProcess*> victim_ = nullptr;
  int calls_to_pass_ = 0;
};

constinit Ambush ambush;

template <auto* Function, typename... Arguments>
ssize_t CallAfterAmbush(const char* name, int fd, Arguments... arguments) {
  ambush.BeforeCall(fd);
  return reinterpret_cast<decltype(Function)>(dlsym(RTLD_NEXT, name))(
      fd, arguments...);
}

absl::Status Move(const Pipe& pipe, bool sends) {
  return sends ? pipe.Send(PatternMessage(kLarge))
               : ReceivePattern(pipe, kLarge);
}

class UcxSetUp : public testing::TestWithParam<bool> {
 protected:
  // False if the message got across in no more calls than that.
  bool SurviveKillAfter(int calls) const {
    const Context context = NewContext({.log_level = LogLevel::kOff});
    const Listener listener =
        OrDie(context.Listen(kAnyTcpUrl, {.paths = paths_}));
    Peer peer;
    peer.side().Tell(listener.url());
    const Pipe pipe = OrDie(listener.Accept());
    ambush.Lay(peer.process(), calls);
    peer.side().Barrier();
    const absl::Status moved = Move(pipe, /*sends=*/GetParam());
    const bool struck = ambush.Lift();
    if (!struck) {
      EXPECT_OK(moved);
      peer.process().Kill();
    }
    EXPECT_TRUE(moved.ok() || CauseOf(moved) == Cause::kPeerLost) << moved;
    EXPECT_CAUSE(pipe.Receive(), kPeerLost);
    return struck;
  }

  void BeKilled(Side& side) const {
    const Context context = NewContext({.log_level = LogLevel::kOff});
    const Pipe pipe = OrDie(context.Connect(side.Hear(), {.paths = paths_}));
    side.Barrier();
    EXPECT_OK(Move(pipe, /*sends=*/!GetParam()));
    side.AwaitKill();
  }

  const UcxOverLoopback ucx_;
  const PathPolicy paths_ = {.require = {"tcp", "ucx"}};
};

TEST_P(UcxSetUp, SurvivesAPeerThatIsKilledBeforeAnyOfUcxsCalls) {
  // Both ends dial, and their random ports decide whose connection is kept.
  constexpr int kRounds = 4;
  RunWithPeers(
      [this] {
        for (int round = 0; round < kRounds; ++round) {
          int calls = 0;
          while (SurviveKillAfter(calls)) ++calls;
          EXPECT_GT(calls, 4) << "UCX's calls are not seen.";
          FeedWatchdog();
        }
      },
      [this](Side& side) { BeKilled(side); });
}

INSTANTIATE_TEST_SUITE_P(, UcxSetUp, testing::Bool(), [](const auto& sends) {
  return sends.param ? "Sender" : "Receiver";
});

}  // namespace
}  // namespace tensorpipe_like::test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t send(int fd, const void* data, size_t size, int flags) {
  return tensorpipe_like::test::CallAfterAmbush<send>("send", fd, data, size,
                                                      flags);
}

extern "C" ssize_t recv(int fd, void* data, size_t size, int flags) {
  return tensorpipe_like::test::CallAfterAmbush<recv>("recv", fd, data, size,
                                                      flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
