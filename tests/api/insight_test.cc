// What a program can see of a pipe: its counters and its log.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <optional>
#include <string>

#include "absl/time/clock.h"
#include "tests/api/link.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {
namespace {

std::optional<Awaited> OldestWait(const TrafficInfo& traffic) {
  if (!traffic.oldest_pending.has_value()) return std::nullopt;
  return traffic.oldest_pending->waits_for;
}

TEST(Counters, FollowAMessageAcrossTwoProcesses) {
  RunTwoSides([](Side& side) {
    const Context context = NewContext({.credit_bytes = 1});
    const Pipe pipe =
        OrDie(ConnectSides(side, context, kAnyTcpUrl, {{"basic"}}));
    if (side.is_peer()) {
      WaitUntil([&] { return pipe.Describe().unreceived_messages == 1; });
      EXPECT_CONTAINS(pipe.Describe().ToString(), "wait for a receive: 1");
      side.Barrier();
      side.Barrier();
      EXPECT_OK(ReceivePattern(pipe, kSmall));
      const IncomingMessage held = OrDie(pipe.ReceiveDescriptor());
      EXPECT_GE(pipe.Describe().unreceived_messages, 1U);
      side.Barrier();
      side.Barrier();
      EXPECT_OK(held.Receive());
      EXPECT_OK(pipe.Receive());
      EXPECT_EQ(pipe.Describe().unreceived_messages, 0U);
      return side.Barrier();
    }
    EXPECT_EQ(OldestWait(pipe.Describe().sent), std::nullopt);
    const absl::Time start = absl::Now();
    EXPECT_OK(pipe.Send(PatternMessage(kSmall)));
    pipe.AsyncSend(PatternMessage(kLarge));
    side.Barrier();
    absl::SleepFor(absl::Milliseconds(50));  // It ages.
    const Operation last = pipe.AsyncSend(PatternMessage(kLarge));
    TrafficInfo sent = pipe.Describe().sent;
    EXPECT_EQ(sent.pending_operations, 2U);
    ASSERT_EQ(OldestWait(sent), Awaited::kCredit);
    EXPECT_GE(sent.oldest_pending->age, absl::Milliseconds(40));
    EXPECT_LE(sent.oldest_pending->age,
              absl::Now() - start + absl::Milliseconds(20));
    side.Barrier();
    side.Barrier();
    EXPECT_EQ(OldestWait(pipe.Describe().sent), Awaited::kReceive);
    EXPECT_CONTAINS(pipe.Describe().ToString(),
                    "ago, waits for the peer to receive it");
    side.Barrier();
    EXPECT_OK(last.Wait());
    sent = pipe.Describe().sent;
    EXPECT_EQ(sent.messages, 3U);
    EXPECT_EQ(sent.inline_bytes, kSmall);
    EXPECT_EQ(OldestWait(sent), std::nullopt);
    EXPECT_CONTAINS(pipe.Describe().ToString(), "600 KiB of 2 messages");
    side.Barrier();
  });
}

TEST(Counters, SayWhatAReceiveWaitsFor) {
  Link link(NewContext({.progress = Progress::kManual}));
  ASSERT_OK(link.Connect(kAnyShmUrl, {{"xth"}}));
  const auto awaited = [&] {
    return OldestWait(link.server.Describe().received);
  };
  std::promise<void> release;
  const std::future<void> released = release.get_future();
  const auto allocator = [&](const AllocationRequest& request) {
    released.wait();
    return link.server_context.Allocate({}, request.tensor.byte_size);
  };
  const Operation receive =
      link.server.AsyncReceive({.allocator = allocator}, {});
  EXPECT_EQ(awaited(), Awaited::kMessage);

  // The sender moves only when it is polled.
  const Operation send = link.client.AsyncSend(PatternMessage(kLarge));
  WaitUntil([&] { return awaited() == Awaited::kAllocation; });
  release.set_value();
  WaitUntil([&] { return awaited() == Awaited::kData; });
  while (OldestWait(link.client.Describe().sent) != Awaited::kData) {
    ASSERT_OK(link.client_context.Poll());
  }
  WaitUntil([&] { return awaited() == Awaited::kCommit; });
  EXPECT_OK(send.Wait());
  EXPECT_OK(receive.Wait());
  EXPECT_EQ(awaited(), std::nullopt);
}

// The lines of a context that opens a pipe over TCP, and closes it.
std::string LogOfAPipe(std::optional<LogLevel> level) {
  std::string log;
  {
    Link link(NewContext(
        {.log_level = level, .log_sink = [&log](const LogRecord& record) {
           log.append(record.line).append("\n");
         }}));
    EXPECT_OK(link.Connect(kAnyTcpUrl, {{"tcp"}}));
    EXPECT_OK(link.client.Close());
  }
  return log;
}

void RunWithLogLevel(const std::string& value,
                     const std::function<void()>& body) {
  RunTwoSides([](Side& /*side*/) {}, [&](Side& /*side*/) { body(); },
              {.peer_environment = {{"TPL_LOG_LEVEL", value}}});
}

TEST(Log, EachLevelAddsToTheNext) {
  EXPECT_EQ(LogOfAPipe(LogLevel::kWarning), "");
  const std::string info = LogOfAPipe(LogLevel::kInfo);
  EXPECT_CONTAINS(info, "over tcp: open; shm is refused: ");
  EXPECT_CONTAINS(info, "over tcp: closed here");
  EXPECT_FALSE(Contains(info, "basic"));
  EXPECT_CONTAINS(LogOfAPipe(LogLevel::kDebug), "basic from cpu to cpu works");
}

TEST(Log, TheEnvironmentSetsTheLevelUnlessTheOptionDoes) {
  RunWithLogLevel("Info", [] {
    EXPECT_CONTAINS(LogOfAPipe(std::nullopt), "open");
    EXPECT_EQ(LogOfAPipe(LogLevel::kOff), "");
  });
}

TEST(Log, AnUnknownLevelIsAnError) {
  RunWithLogLevel("loud", [] {
    EXPECT_CONTAINS(
        Context::Create().status(),
        R"(TPL_LOG_LEVEL is "loud": use debug, info, warning or off)");
  });
}

// Logs to a pipe that is full, or whose reader has gone.
void LogToAPipe(bool broken) {
  std::signal(SIGPIPE, SIG_DFL);
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  UniqueFd reader(ends[0]);
  const UniqueFd writer(ends[1]);
  const std::string filling(fcntl(writer.get(), F_GETPIPE_SZ), 'x');
  ASSERT_GT(write(writer.get(), filling.data(), filling.size()), 0);
  if (broken) reader = {};
  const UniqueFd saved(dup(STDERR_FILENO));
  dup2(writer.get(), STDERR_FILENO);
  absl::Status status;
  {
    Link link(NewContext({.progress = Progress::kManual, .linger = kBriefly}),
              NewContext({.log_level = LogLevel::kOff}));
    status = link.Connect();
    if (status.ok()) status = link.client.Close();
  }
  dup2(saved.get(), STDERR_FILENO);
  EXPECT_OK(status);
}

TEST(Log, AFullStandardErrorHoldsNothingUp) {
  RunWithLogLevel("info", [] { LogToAPipe(/*broken=*/false); });
}

TEST(Log, ABrokenStandardErrorRaisesNoSignal) {
  RunWithLogLevel("info", [] { LogToAPipe(/*broken=*/true); });
}

}  // namespace
}  // namespace tensorpipe_like::test
