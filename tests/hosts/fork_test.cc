// Children of fork() that hold copies of their parent's descriptors, as the
// workers of a data loader do.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tests/hosts/sandbox.h"
#include "tests/hosts/traffic.h"
#include "tests/support/or_die.h"
#include "tests/support/sanitizers.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {
namespace {

// A child has no watchdog. This is longer than its parent's waits.
constexpr unsigned kChildSeconds = 240;

pid_t Fork(const std::function<void()>& child_body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) OrDie(absl::InternalError("fork() failed"));
  if (child > 0) return child;
  alarm(kChildSeconds);
  child_body();
  std::_Exit(EXIT_SUCCESS);
}

void RunInChild(const std::function<void()>& child_body) {
  const pid_t child = Fork(child_body);
  Checkpoint("waiting for a child");
  int wait_status = -1;
  EXPECT_EQ(waitpid(child, &wait_status, 0), child);
  EXPECT_EQ(wait_status, 0);
}

// Called by both sides: the peer forks a child, which does nothing but live as
// long as the local side's object.
class IdleChild {
 public:
  explicit IdleChild(Side& side) {
    if (side.is_peer()) {
      side.Tell(std::to_string(Fork([] {
        // If the test dies, whoever reads its output must not wait for this.
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        while (true) pause();
      })));
    } else {
      pid_ = std::stoi(side.Hear());
    }
  }
  IdleChild(const IdleChild&) = delete;
  IdleChild& operator=(const IdleChild&) = delete;
  ~IdleChild() {
    if (pid_ > 0) {
      EXPECT_EQ(kill(pid_, SIGKILL), 0) << "The child had gone.";
    }
  }

 private:
  pid_t pid_ = 0;
};

// Runs the program's and its libraries' destructors, but for the watchdog's,
// which would wait for a thread that the child does not have.
void ExitNormally() {
  std::construct_at(&testing::UnitTest::GetInstance()->listeners());
  std::exit(EXIT_SUCCESS);
}

void AskForAnEcho(const std::string& url) {
  const Context context = QuietContext();
  const Pipe pipe = OrDie(context.Connect(url));
  const TestBuffer source = TestMemory(context).New(kBulk, 1);
  const TestBuffer target = TestMemory(context).New(kBulk);
  OrDie(pipe.Send({.tensors = {source.tensor()}}));
  OrDie(pipe.ReceiveInto({target.tensor()}));
  OrDie(target.Holds(1));
}

// Exchanges tensors until the local side's `stop` is set.
void KeepBusy(const Side& side, const Context& context, const Pipe& pipe,
              const std::atomic<bool>& stop, std::atomic<int>& rounds) {
  for (bool last = false; !last; ++rounds) {
    ASSERT_OK(Exchange(side, pipe, TestMemory(context)));
    if (side.is_local()) {
      last = stop;
      ASSERT_OK(pipe.Send({.metadata = last ? "last" : "more"}));
    } else {
      last = OrDie(pipe.Receive()).metadata == "last";
    }
  }
}

TEST(ForkInMidTransfer, HarmsNoPipe) {
  // A sanitizer's allocator stays locked in the child if a thread was in it.
  constexpr bool kChildMayAllocate = !kAddressSanitizer && !kThreadSanitizer;
  constexpr int kForks = 10;
  const SideBody body = [](Side& side) {
    Context context = QuietContext({.peer_timeout = kForever});
    PreferPulls(context);
    std::vector<Pipe> pipes;
    for (const char* path : {"tcp", "basic", "pull"}) {
      pipes.push_back(OrDie(ConnectSides(side, context, kAnyTcpUrl, {{path}})));
    }
    Listener listener = OrDie(context.Listen(kAnyTcpUrl));
    side.Tell(listener.url());
    const std::string other_url = side.Hear();

    std::atomic<bool> stop = false;
    std::atomic<int> rounds = 0;
    std::vector<std::jthread> threads;
    threads.reserve(pipes.size());
    for (const Pipe& pipe : pipes) {
      threads.emplace_back(
          [&] { KeepBusy(side, context, pipe, stop, rounds); });
    }
    for (int i = 0; i < kForks; ++i) {
      if (side.is_peer()) {
        if (!kChildMayAllocate) continue;
        const Pipe pipe = OrDie(listener.Accept());
        EXPECT_OK(pipe.Send(OrDie(pipe.Receive())));
        continue;
      }
      WaitUntil([&rounds, seen = rounds.load()] { return rounds > seen; });
      RunInChild([&] {
        pipes.clear();
        listener = {};
        context = {};
      });
      if (!kChildMayAllocate) continue;
      RunInChild(&ExitNormally);
      RunInChild([&] { AskForAnEcho(other_url); });
    }
    stop = true;
    threads.clear();
    EXPECT_OK(context.Connect(other_url));
    side.Barrier();
  };
  InOwnProcess([&] { RunTwoSides(body); });
}

// The child keeps every socket open, so only the pidfd can tell.
void ExpectTheParentsDeathToShow(Side& side) {
  const Context context = QuietContext({.peer_timeout = kForever});
  std::vector<Pipe> pipes;
  for (const char* url : {kAnyTcpUrl, kAnyShmUrl}) {
    pipes.push_back(OrDie(ConnectSides(side, context, url)));
    pipes.push_back(OrDie(ConnectToPeer(side, context, url)));
  }
  const TestBuffer buffer = TestMemory(context).New(kBulk);
  std::vector<Operation> waiting;
  for (const Pipe& pipe : pipes) {
    if (side.is_peer()) continue;
    waiting.push_back(pipe.AsyncSend({.tensors = {buffer.tensor()}}));
    waiting.push_back(pipe.AsyncReceive({}, {}));
  }
  const Listener listener = OrDie(context.Listen(kAnyShmUrl));
  side.Tell(listener.url());
  const std::string other_url = side.Hear();
  const IdleChild child(side);
  if (side.is_peer()) return side.AwaitKill();

  side.peer_process().Kill();
  for (const Operation& operation : waiting) {
    EXPECT_CAUSE(operation.Wait(), kPeerLost);
    EXPECT_CONTAINS(operation.Wait(), "its process has ended");
  }
  EXPECT_CODE(context.Connect(other_url, {.timeout = kForever}), kUnavailable);
}

TEST(ForkedChild, DoesNotHideItsParentsDeath) {
  RunTwoSides(&ExpectTheParentsDeathToShow);
}

TEST(ForkedChild, DoesNotHideItsParentsDeathBeforeLinux65) {
  InOwnProcess([] {
    HidePeerPidfdOption();
    RunTwoSides(&ExpectTheParentsDeathToShow);
  });
}

TEST(ForkedChild, DoesNotHideItsParentsCloseOrAbort) {
  RunTwoSides([](Side& side) {
    const Context context = QuietContext({.peer_timeout = kForever});
    std::vector<Pipe> closed;
    std::vector<Pipe> aborted;
    std::vector<Listener> listeners;
    std::vector<std::string> other_urls;
    for (const char* transport : {"tcp", "shm"}) {
      for (std::vector<Pipe>* pipes : {&closed, &aborted}) {
        pipes->push_back(
            OrDie(ConnectSides(side, context, kAnyTcpUrl, {{transport}})));
        pipes->push_back(
            OrDie(ConnectToPeer(side, context, kAnyTcpUrl, {{transport}})));
      }
    }
    for (const char* url : {kAnyTcpUrl, kAnyShmUrl}) {
      listeners.push_back(OrDie(context.Listen(url)));
      side.Tell(listeners.back().url());
      other_urls.push_back(side.Hear());
    }
    const IdleChild child(side);
    if (side.is_peer()) {
      listeners.clear();
      for (const Pipe& pipe : closed) EXPECT_OK(pipe.Close());
      for (const Pipe& pipe : aborted) pipe.Abort();
    } else {
      for (const Pipe& pipe : closed) EXPECT_CAUSE(pipe.Receive(), kPeerClosed);
      for (const Pipe& pipe : aborted) EXPECT_CAUSE(pipe.Receive(), kPeerLost);
      for (const std::string& url : other_urls) {
        EXPECT_CODE(context.Connect(url, {.timeout = kForever}), kUnavailable);
      }
    }
    side.Barrier();
  });
}

}  // namespace
}  // namespace tensorpipe_like::test
