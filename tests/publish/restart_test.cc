// Which versions a subscriber joins when ranks restart, lag or go back.
#include <thread>

#include "absl/strings/match.h"
#include "tensorpipe_like/publish/process_clock.h"
#include "tensorpipe_like/publish/protocol.h"
#include "tensorpipe_like/subscriber.h"
#include "tests/publish/floats.h"

namespace tensorpipe_like::test {
namespace {

SubscriberOptions StopAtWarning(const std::string& words,
                                const std::stop_source& stop) {
  const auto sink = [words, stop = stop](const LogRecord& record) mutable {
    if (absl::StrContains(std::string(record.line), words)) stop.request_stop();
  };
  return {.context = {.log_level = LogLevel::kWarning, .log_sink = sink}};
}

// Two ranks, each with one element of a tensor.
class Runs : public testing::Test {
 protected:
  void Start(int rank, std::string run = {},
             const std::string& url = kAnyTcpUrl) {
    ranks_[rank] = {};
    ranks_[rank] = OrDie(Publisher::Create(url, {.run = std::move(run)}));
  }

  void Publish(int rank, std::optional<uint64_t> version, float value) {
    EXPECT_OK(ranks_[rank].Publish({{"w", TensorView::Of(&value, {1}), {rank}}},
                                   {.version = version}));
  }

  // By a subscriber that has seen nothing before.
  absl::StatusOr<Floats> Pull(const PullOptions& options = {
                                  absl::Minutes(1)}) const {
    Floats got(2);
    absl::Status status =
        OrDie(Subscriber::Create({ranks_[0].url(), ranks_[1].url()}))
            .Pull({Whole("w", got)}, options)
            .status();
    if (!status.ok()) return status;
    return got;
  }

  // Only a pull that has heard from both can name the cause.
  absl::Status Refusal(uint64_t version) const {
    for (absl::Duration timeout = kBriefly;; timeout *= 2) {
      absl::Status status =
          Pull({.timeout = timeout, .min_version = version}).status();
      if (!absl::IsDeadlineExceeded(status) ||
          absl::StrContains(status.message(), "all hold"))
        return status;
    }
  }

  std::array<Publisher, 2> ranks_ = {NewPublisher(), NewPublisher()};
};

TEST_F(Runs, ARestartedRankIsNotJoinedWithWhatAnotherHeldBefore) {
  uint64_t version = 0;
  for (const std::string& url : {ranks_[1].url(), std::string(kAnyTcpUrl)}) {
    ++version;
    for (const int rank : {0, 1}) Publish(rank, version, 1);
    Start(1, "", url);
    Publish(1, version, 2);
    const absl::Status status = Refusal(version);
    EXPECT_CONTAINS(status, ranks_[1].url() + "\" began after publisher");
    EXPECT_CONTAINS(status, "run=");
    ++version;
    for (const int rank : {0, 1}) Publish(rank, version, 3);
    EXPECT_EQ(OrDie(Pull()), Floats({3, 3}));
  }
}

TEST_F(Runs, NamedOnesAreJoinedIfTheyAreTheSame) {
  Start(0, "first");
  Start(1, "second");
  for (const int rank : {0, 1}) Publish(rank, 1, 1);
  EXPECT_CONTAINS(Refusal(1), "is of run \"first\", and publisher");
  Start(0, "second");
  Publish(0, 1, 2);
  EXPECT_EQ(OrDie(Pull()), Floats({2, 1}));
  EXPECT_CONTAINS(
      Publisher::Create(kAnyTcpUrl, {.run = std::string(257, 'x')}).status(),
      "run must be at most");
}

// The spare's publisher is as old as the other's.
TEST_F(Runs, ASpareIsNotJoinedWithWhatWasPublishedBeforeItTookOver) {
  for (const uint64_t version : {1, 2, 3}) Publish(0, version, 1);
  for (const uint64_t version : {2, 3}) {
    Publish(1, version, 2);
    EXPECT_CONTAINS(Refusal(version),
                    ranks_[1].url() + "\" began after publisher");
  }
  for (const int rank : {0, 1}) Publish(rank, 4, 3);
  EXPECT_EQ(OrDie(Pull()), Floats({3, 3}));
}

// Nothing tells this spare from a slow rank, and its count is a step behind.
TEST_F(Runs, DefaultNumbersOfSeveralPublishersAreRefused) {
  for (const std::string run : {"", "run"}) {
    for (const int rank : {0, 1}) Start(rank, run);
    for (const float step : {0.0F, 1.0F}) Publish(0, std::nullopt, step);
    Publish(1, std::nullopt, 1);
    const absl::Status status = Pull().status();
    EXPECT_CODE(status, kFailedPrecondition);
    EXPECT_CONTAINS(status, "must pass version=");
    for (const int rank : {0, 1}) Publish(rank, 2, 2);
    for (const int rank : {0, 1}) Publish(rank, 3, 3);
    EXPECT_EQ(OrDie(Pull()), Floats({3, 3}));
  }
}

TEST_F(Runs, ACountIsRefusedAlthoughItGoesOnFromAGivenNumber) {
  for (const int rank : {0, 1}) Publish(rank, 5, 5);
  Publish(0, 6, 6);
  Publish(1, std::nullopt, 7);
  EXPECT_CONTAINS(Pull().status(),
                  ranks_[1].url() + "\": its version 6 has a default number");
  Publish(1, 8, 8);
  EXPECT_CONTAINS(Refusal(6), ranks_[1].url() + "\" gave it a default number");
  Publish(0, 8, 8);
  EXPECT_EQ(OrDie(Pull()), Floats({8, 8}));
}

TEST_F(Runs, ASlowRankIsJoinedIfItHasPublishedTheSameVersions) {
  for (const int rank : {0, 1}) {
    for (const uint64_t version : {1, 2, 3}) Publish(rank, version, 1);
  }
  EXPECT_EQ(OrDie(Pull({.min_version = 3})), Floats({1, 1}));
}

TEST_F(Runs, ALateRankOfANamedRunIsJoinedAtOnce) {
  Start(0, "run");
  for (const uint64_t version : {1, 2}) Publish(0, version, 1);
  Start(1, "run");
  Publish(1, 2, 1);
  EXPECT_EQ(OrDie(Pull()), Floats({1, 1}));
}

TEST_F(Runs, AJobThatReusesOneNumberGetsARankBackByMovingToAnother) {
  const auto publish = [&](int rank, uint64_t version, float value) {
    EXPECT_OK(ranks_[rank].Retire());
    Publish(rank, version, value);
  };
  for (const int rank : {0, 1, 0, 1}) publish(rank, 0, 1);
  Start(1);
  publish(1, 0, 2);
  EXPECT_CONTAINS(Refusal(0), "gone back");
  for (const float value : {3.0F, 4.0F, 5.0F}) {
    publish(0, 1, value);
    if (value > 3) {
      EXPECT_CONTAINS(Refusal(1), "gone back");
    }
    publish(1, 1, value);
    EXPECT_EQ(OrDie(Pull()), Floats({value, value}));
  }
}

TEST_F(Runs, RanksThatGoBackTogetherNeedNotHaveComeEquallyFar) {
  for (const uint64_t version : {1, 2}) {
    for (const int rank : {0, 1}) Publish(rank, version, 1);
  }
  Publish(0, 3, 1);
  for (const int rank : {0, 1}) {
    EXPECT_OK(ranks_[rank].Retire());
    Publish(rank, 2, 5);
  }
  EXPECT_EQ(OrDie(Pull()), Floats({5, 5}));
}

TEST_F(Runs, APullThatWaitsOverANamedVersionZeroSaysWhyInTheLog) {
  float value = 0;
  const auto publish = [&](int rank) {
    EXPECT_OK(ranks_[rank].Publish({{"w", TensorView::Of(&value, {1}), {rank}}},
                                   {.version = 0, .name = "kv"}));
  };
  for (const int rank : {0, 1}) publish(rank);
  EXPECT_OK(ranks_[0].Retire("kv"));
  publish(0);

  std::stop_source stop;
  const Subscriber subscriber = OrDie(Subscriber::Create(
      {ranks_[0].url(), ranks_[1].url()}, StopAtWarning("gone back", stop)));
  Floats got(2);
  EXPECT_CODE(subscriber.Pull({Whole("w", got)},
                              {absl::Minutes(1), stop.get_token(), "kv"}),
              kCancelled);
}

// Each has a clock of its own, and began at the very time of both snapshots. So
// no round trip is short enough to settle which came first.
TEST(Subscriber, SaysInTheLogThatTheClocksLeaveADoubt) {
  const Context context = NewContext();
  const auto serve = [](const std::stop_token& ended,
                        const Listener& listener) {
    const absl::StatusOr<Pipe> pipe = listener.Accept({.stop = ended});
    while (pipe.ok()) {
      const absl::StatusOr<Message> message = pipe->Receive({.stop = ended});
      if (!message.ok()) return;
      const publish::Listing listing = {
          {.run = "", .clock = listener.url(), .begun = 1},
          publish::ClockNow(),
          {{.version = 1, .snapshot = "", .taken = 1, .is_chosen = 1}}};
      const publish::Reply reply = {
          OrDie(publish::DecodeRequest(message->metadata)).number,
          Encode(listing)};
      pipe->Send({.metadata = Encode(reply), .tag = publish::kReplyTag})
          .IgnoreError();
    }
  };
  const Listener one = OrDie(context.Listen(kAnyTcpUrl));
  const Listener other = OrDie(context.Listen(kAnyTcpUrl));
  const std::jthread first(serve, std::cref(one));
  const std::jthread second(serve, std::cref(other));

  std::stop_source stop;
  const Subscriber subscriber = OrDie(Subscriber::Create(
      {one.url(), other.url()}, StopAtWarning("may have begun after", stop)));
  EXPECT_CODE(subscriber.AwaitVersion({absl::Minutes(1), stop.get_token()}),
              kCancelled);
}

TEST_F(Runs, ARankThatGoesBackWaitsForTheOthersToDoSo) {
  for (const uint64_t version : {1, 2}) {
    for (const int rank : {0, 1}) Publish(rank, version, 1);
  }
  EXPECT_OK(ranks_[0].Retire({}, 2));
  Publish(0, 2, 5);
  EXPECT_CONTAINS(Refusal(2), "gone back");
  EXPECT_EQ(OrDie(Pull()), Floats({1, 1}));
  EXPECT_OK(ranks_[1].Retire());
  Publish(1, 2, 5);
  EXPECT_EQ(OrDie(Pull()), Floats({5, 5}));
}

}  // namespace
}  // namespace tensorpipe_like::test
