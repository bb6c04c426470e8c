// What the library does in and between real processes: peers that fall silent,
// crash or leave, forks, and the traces that it must not leave.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "tests/api/link.h"
#include "tests/support/sanitizers.h"
#include "tests/support/status.h"
#include "tests/support/two_sides.h"

namespace tensorpipe_like::test {
namespace {

// Short enough to wait for, and long enough that a live peer on a busy machine
// is heard in time.
constexpr absl::Duration kShortPeerTimeout = absl::Seconds(2);

// A pipe over each transport, to the same peer.
struct Pipes {
  explicit Pipes(Side& side, absl::Duration peer_timeout = absl::Seconds(60))
      : context(NewContext({.name = side.is_local() ? "survivor" : "victim",
                            .peer_timeout = peer_timeout,
                            .log_sink = [](const LogRecord&) {}})) {
    for (const char* transport : {"tcp", "shm"}) {
      each.push_back(
          OrDie(ConnectSides(side, context, kAnyTcpUrl, {{transport}})));
    }
    side.Barrier();
  }

  // Gives each pipe a send and a receive that wait for the peer.
  void StartWaiting() {
    for (const Pipe& pipe : each) {
      waiting.push_back(pipe.AsyncSend(PatternMessage(kLarge)));
      waiting.push_back(pipe.AsyncReceive({}, {}));
    }
  }

  void ExpectEndedBy(Cause cause) const {
    Checkpoint("waiting for the pipes to end");
    for (const Operation& operation : waiting) {
      EXPECT_TRUE(HasCause(operation.Wait(), cause));
    }
    for (const Pipe& pipe : each) {
      const absl::Status status = pipe.Receive().status();
      EXPECT_TRUE(HasCause(status, cause));
      EXPECT_CONTAINS(status, "victim");
      EXPECT_CONTAINS(status, pipe.Describe().transport);
      EXPECT_TRUE(HasCause(pipe.Send({}), cause));
    }
  }

  Context context;
  std::vector<Pipe> each;
  std::vector<Operation> waiting;
};

void ConnectAndAwaitKill(Side& side) {
  const Pipes pipes(side);
  side.AwaitKill();
}

TEST(Peer, ThatIsStoppedIsSilent) {
  RunTwoSides(
      [](Side& side) {
        Pipes pipes(side, kShortPeerTimeout);
        side.peer_process().Stop();
        pipes.StartWaiting();
        pipes.ExpectEndedBy(Cause::kPeerSilent);
        side.peer_process().Kill();
      },
      ConnectAndAwaitKill);
}

TEST(Peer, ThatIsKilledIsLost) {
  RunTwoSides(
      [](Side& side) {
        Pipes pipes(side);
        Link bystander(std::move(pipes.context));
        ASSERT_OK(bystander.Connect());
        pipes.StartWaiting();
        side.peer_process().Kill();
        pipes.ExpectEndedBy(Cause::kPeerLost);
        EXPECT_OK(Deliver(bystander.client, bystander.server));
      },
      ConnectAndAwaitKill);
}

TEST(Peer, ThatExitsCleanlyHasClosed) {
  RunTwoSides(
      [](Side& side) {
        Pipes pipes(side);
        pipes.StartWaiting();
        side.Barrier();
        EXPECT_OK(side.peer_process().Join());
        pipes.ExpectEndedBy(Cause::kPeerClosed);
      },
      [](Side& side) {
        const Pipes pipes(side);
        side.Barrier();
      });
}

TEST(Peer, ThatDoesNotReceiveIsNotTakenForDead) {
  constexpr size_t kEager = 64 * kKiB;
  constexpr int kMoreThanTheCredit = 100;
  RunTwoSides(
      [](Side& side) {
        const Pipes pipes(side, kShortPeerTimeout);
        std::vector<Operation> last_sends;
        for (const Pipe& pipe : pipes.each) {
          for (int i = 0; i < kMoreThanTheCredit; ++i) {
            pipe.AsyncSend(PatternMessage(kEager, i));
          }
          last_sends.push_back(pipe.AsyncSend(PatternMessage(kLarge)));
        }
        EXPECT_FALSE(last_sends[0].WaitFor(1.75 * kShortPeerTimeout));
        side.Barrier();
        for (const Operation& send : last_sends) EXPECT_OK(send.Wait());
      },
      [](Side& side) {
        // Its own timeout is the default: it must keep the other side's pace.
        const Pipes pipes(side);
        side.Barrier();
        for (const Pipe& pipe : pipes.each) {
          for (int i = 0; i < kMoreThanTheCredit; ++i) {
            ASSERT_OK(ReceivePattern(pipe, kEager, i));
          }
          EXPECT_OK(ReceivePattern(pipe, kLarge));
        }
      });
}

TEST(Peer, ThatIsStoppedHoldsUpNoDeadlineAndMayComeBack) {
  RunTwoSides(
      [](Side& side) {
        const Pipes pipes(side);
        side.peer_process().Stop();
        for (const Pipe& pipe : pipes.each) {
          EXPECT_CODE(pipe.Send(PatternMessage(kLarge), {.timeout = kBriefly}),
                      kDeadlineExceeded);
          EXPECT_CODE(pipe.Receive({.timeout = kBriefly}), kDeadlineExceeded);
        }
        side.peer_process().Continue();
        for (const Pipe& pipe : pipes.each) {
          EXPECT_OK(pipe.Send(PatternMessage(kSmall)));
        }
        side.Barrier();

        side.peer_process().Stop();
        for (const Pipe& pipe : pipes.each) {
          EXPECT_OK(pipe.Send({}));
          EXPECT_CODE(pipe.Close({.timeout = kBriefly}), kDeadlineExceeded);
        }
        side.peer_process().Kill();
      },
      [](Side& side) {
        const Pipes pipes(side);
        for (const Pipe& pipe : pipes.each) {
          // The message that timed out may be glimpsed, but never arrives.
          IncomingMessage incoming = OrDie(pipe.ReceiveDescriptor());
          if (incoming.descriptor().tensors.at(0).byte_size == kLarge) {
            EXPECT_CAUSE(incoming.Receive(), kWithdrawn);
            incoming = OrDie(pipe.ReceiveDescriptor());
          }
          ASSERT_OK_AND_ASSIGN(const Message message, incoming.Receive());
          EXPECT_OK(CheckPattern(message.tensors.at(0).view.data, kSmall, 0));
        }
        side.Barrier();
        side.AwaitKill();
      });
}

// Gives the number of the first call that an inherited handle did not refuse.
int UseAndDestroyInherited(Link& link, IncomingMessage& incoming,
                           Operation& pending) {
  const absl::Status statuses[] = {
      link.client.Send({}),
      link.client.AsyncSend({}).Wait(),
      link.server.Receive().status(),
      link.server.Close(),
      link.listener.Accept().status(),
      link.client_context.Listen(kAnyShmUrl).status(),
      link.client_context.Close(),
      incoming.Receive().status(),
      pending.Wait(),
  };
  pending.Cancel();
  link.client.Abort();
  link.listener.Close();
  pending = {};
  incoming = {};
  const Link destroyed = std::move(link);
  for (int i = 0; const absl::Status& status : statuses) {
    ++i;
    if (!absl::IsFailedPrecondition(status)) return i;
  }
  return 0;
}

TEST(Fork, InheritedHandlesAreInert) {
  if (kAddressSanitizer || kThreadSanitizer) {
    GTEST_SKIP() << "A sanitizer's allocator may stay locked in the child.";
  }
  for (const char* transport : {"tcp", "shm"}) {
    Link link;
    ASSERT_OK(link.Connect(kAnyTcpUrl, {{transport}}));
    const Operation send = link.client.AsyncSend(PatternMessage(kLarge));
    IncomingMessage incoming = OrDie(link.server.ReceiveDescriptor());
    Operation pending = link.client.AsyncReceive({}, {});

    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(120);  // The watchdog's thread did not come along.
      std::_Exit(UseAndDestroyInherited(link, incoming, pending));
    }
    int wait_status = -1;
    Checkpoint("waiting for the child");
    ASSERT_EQ(waitpid(child, &wait_status, 0), child);
    ASSERT_TRUE(WIFEXITED(wait_status));
    EXPECT_EQ(WEXITSTATUS(wait_status), 0);

    EXPECT_OK(incoming.Receive());
    EXPECT_OK(send.Wait());
    EXPECT_OK(link.server.Send({}));
    EXPECT_OK(pending.Wait());
    EXPECT_OK(Deliver(link.client, link.server));
    EXPECT_OK(link.client_context.Connect(link.listener.url()));
  }
}

// What this process has mapped and has open. A file counts even if it has been
// unlinked, and other programs' files do not.
std::string FilesInUse() {
  std::ostringstream files;
  files << std::ifstream("/proc/self/maps").rdbuf();
  for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    files << std::filesystem::read_symlink(fd, closed_meanwhile) << '\n';
  }
  return files.str();
}

void ExchangeOverShm(Side& side, const std::function<void()>& meanwhile) {
  const Context context = NewContext();
  ASSERT_OK_AND_ASSIGN(const Pipe pipe,
                       ConnectSides(side, context, kAnyTcpUrl, {{"shm"}}));
  EXPECT_OK(Deliver(pipe, pipe, 4 * kMiB));
  meanwhile();
  side.Barrier();
}

// Runs `body`, which calls ExchangeOverShm(), where no earlier test has been.
void InAFreshProcess(const SideBody& body) {
  RunTwoSides([](Side& side) { ExchangeOverShm(side, [] {}); }, body);
}

TEST(Traces, SharedMemoryIsNotInDevShmAndGoesWithThePipe) {
  InAFreshProcess([](Side& side) {
    ExchangeOverShm(side, [] {
      EXPECT_CONTAINS(FilesInUse(), "/memfd:");
      EXPECT_FALSE(Contains(FilesInUse(), "/dev/shm"));
    });
    EXPECT_FALSE(Contains(FilesInUse(), "/memfd:"));
  });
}

TEST(Traces, NoSignalHandlerIsInstalled) {
  const auto handlers = [] {
    std::vector<void (*)(int)> installed;
    for (int signal = 1; signal <= SIGSYS; ++signal) {
      struct sigaction action = {};
      sigaction(signal, nullptr, &action);
      installed.push_back(action.sa_handler);
    }
    return installed;
  };
  InAFreshProcess([&](Side& side) {
    const auto before = handlers();
    ExchangeOverShm(side, [&] { EXPECT_EQ(handlers(), before); });
  });
}

}  // namespace
}  // namespace tensorpipe_like::test
