// Other tests pass only as truly as these helpers can fail.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>

#include "gtest/gtest-spi.h"
#include "tests/support/or_die.h"
#include "tests/support/pattern.h"
#include "tests/support/status.h"
#include "tests/support/test_buffer.h"
#include "tests/support/two_sides.h"

namespace tensorpipe_like::test {
namespace {

TEST(Pattern, ShowsAnyChangeOfPlaceOrSeed) {
  std::string bytes = PatternString(256 * kKiB, 1);
  EXPECT_OK(CheckPattern(bytes.data(), bytes.size(), 1));
  EXPECT_OK(CheckPattern(&bytes[12345], 99999, 1, 12345));
  EXPECT_CODE(CheckPattern(bytes.data(), 8, 2), kDataLoss);
  for (size_t shift = 1; shift <= 8 * kGiB; shift *= 2) {
    EXPECT_CODE(CheckPattern(bytes.data(), 8, 1, shift), kDataLoss) << shift;
  }
  bytes.back() ^= 1;
  EXPECT_CONTAINS(CheckPattern(bytes.data(), bytes.size(), 1), "byte 262143");
}

TEST(TestBuffer, ShowsAWriteOnEitherSide) {
  const Context context = OrDie(Context::Create());
  for (const int offset : {-1, 0, 99, 100}) {
    const TestBuffer buffer = TestMemory(context).New(100, 1, 3);
    EXPECT_OK(buffer.Holds(1));
    buffer.data()[offset] ^= 1;
    EXPECT_CODE(buffer.Holds(1), kDataLoss) << offset;
  }
}

// See tsan.supp. Only the status's own count orders the read and the free.
TEST(Sanitizers, AStatusMayBeReadOnOneThreadAndFreedOnAnother) {
  for (const Cause cause : {Cause::kOther, Cause::kWithdrawn}) {
    absl::Status status =
        MakeError(absl::StatusCode::kAborted, cause, std::string(100, 'x'));
    std::atomic<bool> dropped = false;
    const std::jthread reader([copy = status, cause, &dropped]() mutable {
      EXPECT_EQ(CauseOf(copy), cause);
      EXPECT_CONTAINS(copy, "xxx");
      copy = absl::OkStatus();
      dropped.store(true, std::memory_order_relaxed);
    });
    while (!dropped.load(std::memory_order_relaxed)) std::this_thread::yield();
    status = absl::OkStatus();
  }
}

TEST(Peers, EachIsAProcessOfItsOwn) {
  RunWithPeers(
      [] {
        Peer first;
        Peer second;
        EXPECT_EQ(second.side().Hear(), std::to_string(second.process().pid()));
        EXPECT_EQ(first.side().Hear(), std::to_string(first.process().pid()));
      },
      [](Side& side) { side.Tell(std::to_string(getpid())); });
}

TEST(TwoSides, ThePeerIsAnotherProcessWithItsOwnEnvironment) {
  RunTwoSides(
      [](Side& side) {
        EXPECT_EQ(side.Hear(), std::to_string(side.peer_process().pid()));
        EXPECT_EQ(std::getenv("TPL_TEST_PROBE"), nullptr);
      },
      [](Side& side) {
        side.Tell(std::to_string(getpid()));
        EXPECT_STREQ(std::getenv("TPL_TEST_PROBE"), "set");
      },
      {.peer_environment = {{"TPL_TEST_PROBE", "set"}}});
}

void ExpectPeerFails(const SideBody& local, const SideBody& peer,
                     const std::string& reason) {
  if (IsPeerProcess()) return RunTwoSides(local, peer);
  EXPECT_NONFATAL_FAILURE(RunTwoSides(local, peer), reason);
}

TEST(TwoSides, APeersFailureCountsEvenIfItIsKilled) {
  ExpectPeerFails(
      [](Side& side) {
        side.Barrier();
        side.peer_process().Kill();
      },
      [](Side& side) {
        close(STDERR_FILENO);  // The report would only mislead.
        ADD_FAILURE();
        side.Barrier();
        side.AwaitKill();
      },
      "assertions failed in the peer: 1");
}

TEST(TwoSides, APeersExitCodeCounts) {
  ExpectPeerFails([](Side&) {}, [](Side&) { std::_Exit(66); },
                  "exited with 66");
}

TEST(TwoSides, APeersCrashCounts) {
  ExpectPeerFails([](Side&) {}, [](Side&) { raise(SIGKILL); }, "signal 9");
}

TEST(TwoSides, WaitingForASideThatHasEndedFails) {
  ExpectPeerFails([](Side& side) { side.Hear(); }, [](Side&) {}, "has ended");
}

TEST(WatchdogDeathTest, SaysWhereTheHangIs) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto hang = [] {
    Checkpoint("dozing");
    const Watchdog watchdog("sleeper", absl::Milliseconds(1));
    pause();
  };
  EXPECT_EXIT(hang(), testing::ExitedWithCode(EXIT_FAILURE),
              "HUNG.*sleeper.*support_test.cc:[0-9]+: dozing");
}

}  // namespace
}  // namespace tensorpipe_like::test
