// Many clients that connect at the same moment.
#include <atomic>
#include <list>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/crowds/crowd.h"
#include "tests/support/status.h"
#include "tests/support/two_sides.h"

namespace tensorpipe_like::test {
namespace {

constexpr int kClients = 512;
constexpr int kFewProcesses = 8;

// Returns when every process is ready to connect.
std::list<Peer> StartClients(int processes) {
  std::list<Peer> peers(processes);
  for (Peer& peer : peers) peer.side().Barrier();
  return peers;
}

void ServeCrowd(const Approach& approach, int processes) {
  ASSERT_OK_AND_ASSIGN(const Context context, Context::Create());
  ASSERT_OK_AND_ASSIGN(const Listener listener,
                       context.Listen(approach.url, {.paths = approach.paths}));
  std::list<Peer> peers = StartClients(processes);
  int index = 0;
  for (Peer& peer : peers) peer.side().Tell(absl::StrCat(index++));
  for (Peer& peer : peers) peer.side().Tell(listener.url());

  std::vector<Pipe> pipes(kClients);
  for (Pipe& pipe : pipes) {
    ASSERT_OK_AND_ASSIGN(pipe, listener.Accept());
  }
  std::set<int> served;
  for (const Pipe& pipe : pipes) {
    ASSERT_OK_AND_ASSIGN(const int client, ReceiveNumber(pipe));
    served.insert(client);
    EXPECT_OK(SendNumber(pipe, kClients + client));
  }
  EXPECT_EQ(served.size(), kClients);
  EXPECT_OK(context.Close());
}

void JoinCrowd(Side& side, const Approach& approach, int count) {
  ASSERT_OK_AND_ASSIGN(const Context context, Context::Create());
  side.Barrier();
  const int first = count * std::stoi(side.Hear());
  const auto pipes = ConnectAtOnce(context, side.Hear(), approach.paths, count);
  for (int i = 0; i < count; ++i) {
    ASSERT_OK(pipes[i]);
    const PipeInfo info = pipes[i]->Describe();
    EXPECT_EQ(info.transport, approach.transport) << info;
    EXPECT_OK(SendNumber(*pipes[i], first + i));
  }
  for (int i = 0; i < count; ++i) {
    ASSERT_OK_AND_ASSIGN(const int answer, ReceiveNumber(*pipes[i]));
    EXPECT_EQ(answer, kClients + first + i);
  }
}

void RunCrowd(const Approach& approach, int processes) {
  const DescriptorLimit limit(4096);
  if (!limit.status().ok()) GTEST_SKIP() << limit.status();
  RunWithPeers(
      [&] { ServeCrowd(approach, processes); },
      [&](Side& side) { JoinCrowd(side, approach, kClients / processes); });
}

using Crowd = testing::TestWithParam<Approach>;
using LongCrowd = Crowd;
INSTANTIATE_TEST_SUITE_P(, Crowd, testing::ValuesIn(AllApproaches()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, LongCrowd, testing::ValuesIn(AllApproaches()),
                         testing::PrintToStringParamName());

TEST_P(Crowd, AllWhoConnectAtOnceAreServed) {
  RunCrowd(GetParam(), kFewProcesses);
}

TEST_P(LongCrowd, AllWhoConnectAtOnceAreServed) {
  RunCrowd(GetParam(), /*processes=*/kClients);
}

// Greets and closes pipes. On shm, it begins only when those that wait to be
// accepted have used up the descriptors.
void ServeWithTheUsualLimit(const Approach& approach) {
  std::atomic<bool> ran_out = false;
  const LogSink sink = [&ran_out](const LogRecord& record) {
    if (record.line.find("Too many open files") != record.line.npos)
      ran_out = true;
  };
  ASSERT_OK_AND_ASSIGN(const Context context,
                       Context::Create({.log_sink = sink}));
  ASSERT_OK_AND_ASSIGN(const Listener listener,
                       context.Listen(approach.url, {.paths = approach.paths}));
  std::list<Peer> peers = StartClients(kFewProcesses);
  const DescriptorLimit limit(1024);
  for (Peer& peer : peers) peer.side().Tell(listener.url());
  if (approach.transport == "shm") WaitUntil([&] { return ran_out.load(); });

  const std::jthread greeter([&listener](const std::stop_token& stop) {
    while (true) {
      const absl::StatusOr<Pipe> pipe = listener.Accept({.stop = stop});
      if (stop.stop_requested()) return;
      ASSERT_OK(pipe);
      EXPECT_OK(SendNumber(*pipe, 0));
    }
  });
  for (Peer& peer : peers) peer.side().Hear();
  for (Peer& peer : peers) peer.side().Tell("the crowd has left");
  for (Peer& peer : peers) peer.side().Hear();
}

void JoinCrowdOverTheLimit(Side& side, const Approach& approach) {
  ASSERT_OK_AND_ASSIGN(const Context context, Context::Create());
  side.Barrier();
  const std::string url = side.Hear();
  for (const absl::StatusOr<Pipe>& pipe :
       ConnectAtOnce(context, url, approach.paths, kClients / kFewProcesses)) {
    if (pipe.ok()) {
      EXPECT_OK(ReceiveNumber(*pipe));
      EXPECT_OK(pipe->Close());
    } else {
      // The others can stay on tcp, where 512 pipes fit.
      EXPECT_EQ(approach.name, "Shm") << pipe.status();
      EXPECT_CONTAINS(pipe.status(), "Too many open files");
    }
  }
  side.Tell("left");
  side.Hear();
  ASSERT_OK_AND_ASSIGN(const Pipe pipe,
                       context.Connect(url, {.paths = approach.paths}));
  EXPECT_EQ(pipe.Describe().transport, approach.transport);
  EXPECT_OK(ReceiveNumber(pipe));
  side.Tell("served");
}

TEST_P(Crowd, AServerWithTheUsualLimitServesOrSaysWhyNotAndRecovers) {
  RunWithPeers([] { ServeWithTheUsualLimit(GetParam()); },
               [](Side& side) { JoinCrowdOverTheLimit(side, GetParam()); });
}

}  // namespace
}  // namespace tensorpipe_like::test
