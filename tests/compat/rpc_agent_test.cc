#include "tests/compat/rpc_agent.h"

#include <algorithm>
#include <array>

namespace compat_test {
namespace {

RpcBody Request(size_t seed) {
  constexpr std::array<size_t, 5> kSizes = {0, 16, 5000, 70'000, 400'000};
  RpcBody body = {Pattern(seed % 90, seed),
                  Pattern(seed * 37 % 6000, seed + 1)};
  for (size_t i = 0; i < 4; ++i) {
    body.tensors.push_back(Pattern(kSizes[(seed + i * i) % 5], seed + i));
  }
  return body;
}

// It signs the payload with the caller's name, and reverses the tensors.
RpcBody Answer(const std::string& caller, RpcBody body) {
  body.payload += caller;
  std::reverse(body.tensors.begin(), body.tensors.end());
  return body;
}

testing::AssertionResult Answers(const RpcResult& result,
                                 const std::string& caller, size_t seed) {
  if (result.error) return Succeeded(result.error);
  const RpcBody expected = Answer(caller, Request(seed));
  return testing::AssertionResult(result.response.payload == expected.payload &&
                                  result.response.pickle == expected.pickle &&
                                  result.response.tensors == expected.tensors);
}

std::string WorkerName(size_t rank) { return "worker" + std::to_string(rank); }

TEST(RpcAgent, EveryWorkerCallsEveryOtherFromSeveralThreads) {
  constexpr size_t kWorkers = 3;
  constexpr size_t kCallsEach = 24;
  std::deque<RpcAgent> agents;
  for (size_t i = 0; i < kWorkers; ++i)
    agents.emplace_back(WorkerName(i), Answer);
  for (RpcAgent& agent : agents) {
    for (size_t i = 0; i < kWorkers; ++i) {
      agent.AddPeer(WorkerName(i), agents[i].url());
    }
  }
  std::vector<std::thread> callers(2 * kWorkers);
  for (size_t t = 0; t < callers.size(); ++t) {
    callers[t] = std::thread([&agents, t, rank = t % kWorkers] {
      std::vector<std::future<RpcResult>> results(kCallsEach);
      for (size_t i = 0; i < kCallsEach; ++i) {
        results[i] =
            agents[rank].Call(WorkerName(i % kWorkers), Request(100 * t + i));
      }
      for (size_t i = 0; i < kCallsEach; ++i) {
        EXPECT_TRUE(Answers(Await(std::move(results[i])), WorkerName(rank),
                            100 * t + i));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const RpcAgent& agent : agents) EXPECT_EQ(agent.surprises(), 0);
}

// A server that answers one call, and then holds the others.
class RpcInFlight : public testing::Test {
 protected:
  static constexpr size_t kCalls = 12;

  void SetUp() override {
    client_.AddPeer("server", server_.url());
    ASSERT_TRUE(
        Answers(Await(client_.Call("server", Request(0))), "client", 0));
    for (size_t i = 1; i <= kCalls; ++i) {
      results_.push_back(client_.Call("server", Request(i)));
    }
    Await(holding_.get_future());
  }

  RpcBody Handle(const std::string& caller, RpcBody body) {
    const int number = handled_++;
    if (number == 1) holding_.set_value();
    if (number > 0) std::shared_future(released_).wait();
    return Answer(caller, std::move(body));
  }

  std::atomic<int> handled_ = 0;
  std::promise<void> holding_;
  std::promise<void> release_;
  const std::shared_future<void> released_ = release_.get_future();
  RpcAgent server_{"server", [this](const std::string& caller, RpcBody body) {
                     return Handle(caller, std::move(body));
                   }};
  RpcAgent client_{"client", Answer};
  std::vector<std::future<RpcResult>> results_;
};

TEST_F(RpcInFlight, ShutdownOfTheCallerFailsEveryCall) {
  client_.Shutdown();
  release_.set_value();
  for (std::future<RpcResult>& result : results_) {
    ASSERT_TRUE(IsReady(result));
    EXPECT_TRUE(FailedWith<tp::PipeClosedError>(result.get().error));
  }
  EXPECT_EQ(client_.surprises(), 0);
}

TEST_F(RpcInFlight, ShutdownOfTheServerFailsEveryCall) {
  std::thread stopper([this] { server_.Shutdown(); });
  for (std::future<RpcResult>& result : results_) {
    EXPECT_TRUE(Await(std::move(result)).error);
  }
  release_.set_value();  // Its pool now answers on a context that is joined.
  stopper.join();
  EXPECT_EQ(server_.surprises(), 0);
  EXPECT_TRUE(Await(client_.Call("server", Request(0))).error);
}

TEST_F(RpcInFlight, BothShutDownWhileAnswersFlow) {
  release_.set_value();
  std::thread stopper([this] { server_.Shutdown(); });
  client_.Shutdown();
  stopper.join();
  for (size_t i = 0; i < kCalls; ++i) {
    ASSERT_TRUE(IsReady(results_[i]));
    const RpcResult result = results_[i].get();
    EXPECT_TRUE(result.error || Answers(result, "client", i + 1));
  }
}

}  // namespace
}  // namespace compat_test
