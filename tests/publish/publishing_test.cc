// Publishers and subscribers in one process, handed over and over TCP.
#include <future>
#include <numeric>

#include "tensorpipe_like/publish/protocol.h"
#include "tensorpipe_like/publisher.h"
#include "tensorpipe_like/subscriber.h"
#include "tests/api/link.h"
#include "tests/publish/floats.h"
#include "tests/support/status.h"
#include "tests/tensor/random_views.h"

namespace tensorpipe_like::test {
namespace {

// The parameter is the transport.
class Publishing : public testing::TestWithParam<std::string> {
 protected:
  static Subscriber Subscribe(const std::vector<std::string>& urls,
                              std::string relay = {}) {
    return OrDie(Subscriber::Create(urls, {.connect = {.paths = {{GetParam()}}},
                                           .relay = std::move(relay),
                                           .context = {}}));
  }

  static uint64_t BytesOf(const Subscriber& subscriber) {
    const SubscriberCounters counters = subscriber.counters();
    const bool is_near = GetParam() == "shm";
    EXPECT_EQ(is_near ? counters.publisher_bytes : counters.handed_over_bytes,
              0);
    return is_near ? counters.handed_over_bytes : counters.publisher_bytes;
  }

  void Publish(uint64_t version, const Publisher& by) {
    source_ = Ramp(source_.size(), static_cast<float>(version));
    EXPECT_OK(by.Publish({Whole("w", source_)}, {.version = version}));
    std::ranges::fill(source_, -1);
  }

  bool TargetHolds(float version) const {
    return target_ == Ramp(target_.size(), version);
  }

  Publisher publisher_ = NewPublisher();
  Subscriber subscriber_ = Subscribe({publisher_.url()});
  Floats source_ = Floats(300'000);
  Floats target_ = Ramp(source_.size(), 100);
  const std::vector<Shard> targets_ = {Whole("w", target_)};
};

INSTANTIATE_TEST_SUITE_P(, Publishing, testing::Values("shm", "tcp"),
                         [](const auto& each) { return each.param; });

TEST_P(Publishing, GivesTheNewestSnapshotAndKeepsTwo) {
  for (const uint64_t version : {1, 2, 5}) Publish(version, publisher_);
  EXPECT_EQ(OrDie(subscriber_.Pull(targets_)), 5);
  EXPECT_TRUE(TargetHolds(5));
  EXPECT_EQ(OrDie(subscriber_.Pull(targets_, {.max_version = 4})), 2);
  EXPECT_TRUE(TargetHolds(2));
  EXPECT_CODE(subscriber_.Pull(targets_, {.max_version = 1}), kNotFound);
  EXPECT_EQ(BytesOf(subscriber_), 2 * 4 * target_.size());

  EXPECT_CONTAINS(publisher_.Publish({}, {.version = 5}).status(),
                  "not above 5");
  EXPECT_CONTAINS(publisher_.Publish({{"x", {.shape = {1}}}}).status(),
                  "tensor \"x\": its data is null");
  EXPECT_EQ(OrDie(subscriber_.AwaitVersion({.max_version = 4})), 2);
  EXPECT_EQ(OrDie(publisher_.Publish({}, {.name = "other"})), 0);
  EXPECT_EQ(OrDie(publisher_.Publish({})), 6);
  EXPECT_OK(publisher_.Retire());
  EXPECT_EQ(OrDie(publisher_.Publish({})), 7);
}

TEST_P(Publishing, WaitsForAVersionThatEveryPublisherHolds) {
  const Publisher second = NewPublisher();
  const Subscriber subscriber = Subscribe({publisher_.url(), second.url()});
  Publish(1, second);
  Publish(2, publisher_);
  const absl::Status status = subscriber.Pull(targets_, {kBriefly}).status();
  EXPECT_CODE(status, kDeadlineExceeded);
  EXPECT_CONTAINS(status, second.url());
  EXPECT_TRUE(TargetHolds(100));

  std::promise<absl::StatusOr<uint64_t>> pulled;
  ASSERT_OK(subscriber.AsyncPull(
      targets_, {}, [&](const auto& got) { pulled.set_value(got); }));
  Publish(3, publisher_);
  Publish(2, second);
  EXPECT_EQ(OrDie(pulled.get_future().get()), 2);
  EXPECT_TRUE(TargetHolds(2));
}

TEST_P(Publishing, AFailedPullWritesNothing) {
  Publish(1, publisher_);
  Floats other(4);
  const auto error = [&](Shard second) {
    return subscriber_.Pull({targets_[0], std::move(second)}).status();
  };
  EXPECT_CONTAINS(error(Whole("v", other)),
                  "tensor \"v\": no publisher has it");
  EXPECT_CAUSE(error(Whole("w", other)), kMismatch);
  Shard part = Whole("w", other);
  part.offset = {299'998};
  EXPECT_CONTAINS(error(part),
                  "no publisher holds all of its part [300000:300002]");
  part.view.data = target_.data();
  part.offset = {1};
  EXPECT_CONTAINS(error(part), "share memory, and would get different values");
  part.view.read_only = true;
  EXPECT_CONTAINS(error(part), "read-only");
  EXPECT_TRUE(TargetHolds(100));
  EXPECT_OK(subscriber_.Pull(targets_));
}

TEST_P(Publishing, EndsAWaitingPullOnAStopAndOnAClose) {
  std::stop_source stop;
  std::array<std::promise<absl::Status>, 2> ended;
  for (const size_t i : {0, 1}) {
    ASSERT_OK(subscriber_.AsyncPull(
        targets_, {.stop = i == 0 ? stop.get_token() : std::stop_token()},
        [&ended, i](const auto& got) { ended[i].set_value(got.status()); }));
  }
  stop.request_stop();
  EXPECT_CODE(ended[0].get_future().get(), kCancelled);
  subscriber_.Close();
  EXPECT_CAUSE(ended[1].get_future().get(), kClosed);
  publisher_.Close();
  EXPECT_CAUSE(publisher_.Publish({}), kClosed);
  EXPECT_CODE(Subscriber().Pull({}), kFailedPrecondition);
}

TEST_P(Publishing, ClosesItsContextOnceNoUpdateNeedsIt) {
  const Subscriber second = Subscribe({publisher_.url()}, kAnyTcpUrl);
  Publish(1, publisher_);
  EXPECT_OK(second.Pull(targets_));
  second.Close();
  EXPECT_CAUSE(second.context().Listen(kAnyTcpUrl), kClosed);

  Update update = OrDie(subscriber_.Fetch(targets_));
  subscriber_.Close();
  EXPECT_OK(subscriber_.context().Listen(kAnyTcpUrl));
  update = {};
  EXPECT_CAUSE(subscriber_.context().Listen(kAnyTcpUrl), kClosed);
}

TEST_P(Publishing, AnUpdateOutlivesLaterVersionsAndBothEnds) {
  publisher_ = NewPublisher({.stall_timeout = absl::Milliseconds(50)});
  subscriber_ = Subscribe({publisher_.url()});
  Publish(1, publisher_);
  ASSERT_OK_AND_ASSIGN(const Update update, subscriber_.Fetch(targets_));
  EXPECT_TRUE(TargetHolds(100));
  // Its lease runs out meanwhile.
  subscriber_
      .AwaitVersion({.timeout = absl::Milliseconds(120), .min_version = 2})
      .IgnoreError();
  for (uint64_t version = 2; version < 6; ++version) {
    Publish(version, publisher_);
    EXPECT_OK(subscriber_.Pull(targets_));
  }
  subscriber_ = {};
  publisher_ = {};
  EXPECT_CAUSE(update.Apply({Whole("v", target_)}), kMismatch);
  EXPECT_OK(update.Apply(targets_));
  EXPECT_TRUE(TargetHolds(static_cast<float>(update.version())));
}

TEST_P(Publishing, FollowsAPublisherThatRestartsUnderTheSameVersion) {
  Publish(1, publisher_);
  EXPECT_OK(subscriber_.Pull(targets_));
  const std::string url = publisher_.url();
  publisher_ = {};
  publisher_ = OrDie(Publisher::Create(url));
  source_ = Ramp(source_.size(), 7);
  EXPECT_OK(publisher_.Publish({Whole("w", source_)}, {.version = 1}));
  EXPECT_EQ(OrDie(subscriber_.Pull(targets_)), 1);
  EXPECT_TRUE(TargetHolds(7));
}

TEST_P(Publishing, StoresAndMovesTiedWeightsOnce) {
  source_ = Ramp(source_.size(), 3);
  const Publisher replica = NewPublisher();
  subscriber_ = Subscribe({publisher_.url(), replica.url()});
  for (const Publisher* each : {&std::as_const(publisher_), &replica})
    EXPECT_OK(
        each->Publish({Whole("w", source_), Whole("head", source_)}, {1}));
  for (const bool in_place : {false, true}) {
    Floats head(source_.size());
    EXPECT_OK(subscriber_.Pull({targets_[0], Whole("head", head)},
                               {.in_place = in_place}));
    EXPECT_EQ(head, source_);
    EXPECT_OK(subscriber_.Pull({targets_[0], Whole("head", target_)},
                               {.in_place = in_place}));
    EXPECT_TRUE(TargetHolds(3));
  }
  if (GetParam() == "tcp") {
    EXPECT_EQ(BytesOf(subscriber_), 4 * 4 * source_.size());
  }
}

// Three publishers split a tensor's rows, and the targets are any boxes of it,
// with any strides and block lists at both ends.
TEST_P(Publishing, Reshards) {
  const std::array<Publisher, 3> publishers = {NewPublisher(), NewPublisher(),
                                               NewPublisher()};
  const Subscriber subscriber = Subscribe(
      {publishers[0].url(), publishers[1].url(), publishers[2].url()});
  uint64_t wanted_bytes = 0;
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    RandomViews random(seed);
    const Dims shape = {random.Between(3, 40), random.Between(1, 40),
                        seed % 10 == 0 ? 300 : random.Between(1, 9)};
    const auto values_of = [&](const Shard& shard) {
      std::vector<int32_t> values;
      const Dims& size = shard.view.shape;
      for (int64_t i = 0; i < size[0] * size[1] * size[2]; ++i) {
        Dims at = {i / size[2] / size[1], i / size[2] % size[1], i % size[2]};
        if (shard.blocks) at[shard.axis] = (*shard.blocks)[at[shard.axis]];
        int64_t value = 0;
        for (int axis = 0; axis < 3; ++axis)
          value = value * shape[axis] + at[axis] + shard.offset[axis];
        values.push_back(static_cast<int32_t>(value + seed));
      }
      return std::string(reinterpret_cast<char*>(values.data()),
                         4 * values.size());
    };

    for (int64_t rank = 0; rank < 3; ++rank) {
      const int64_t first = shape[0] * rank / 3;
      const ViewPlan plan = random.Target(
          kInt32, {shape[0] * (rank + 1) / 3 - first, shape[1], shape[2]});
      std::string buffer = random.Bytes(plan.buffer_bytes);
      const Shard shard = {"w", plan.In(buffer.data()), {first, 0, 0}};
      NaiveUnpack(values_of(shard), 0, plan, buffer);
      EXPECT_OK(publishers[rank].Publish({shard}, {.version = seed}));
    }

    Shard target = {"w", {}, {}, shape};
    Dims size;
    for (const int64_t whole : shape) {
      target.offset.push_back(random.Between(0, whole / 3));
      size.push_back(
          random.Between((whole + 1) / 2, whole - target.offset.back()));
    }
    if (random.OneIn(2)) {
      const int axis = target.axis = static_cast<int>(random.Between(0, 2));
      target.blocks =
          random.Sample(size[axis], shape[axis] - target.offset[axis]);
    }
    const ViewPlan plan =
        random.OneIn(2)
            ? random.Target(kInt32, size)
            : random.TargetBlocks(kInt32, size, random.Between(0, 2));
    std::string buffer = random.Bytes(plan.buffer_bytes), expected = buffer;
    target.view = plan.In(buffer.data());
    NaiveUnpack(values_of(target), 0, plan, expected);
    ASSERT_OK(subscriber.Pull(
        {target}, {.min_version = seed, .in_place = seed % 3 == 0}));
    ASSERT_EQ(Difference(buffer, expected), "");
    wanted_bytes += plan.byte_size();
  }
  EXPECT_EQ(BytesOf(subscriber), wanted_bytes);
}

TEST_P(Publishing, ServesLiveMemoryUntilItIsRetired) {
  Shard live = Whole("w", source_);
  const std::weak_ptr<void> owner = live.owner = std::make_shared<int>();
  EXPECT_OK(publisher_.Publish({std::exchange(live, {})},
                               {.name = "kv", .copy = false}));
  std::iota(source_.begin(), source_.end(), 9);
  ASSERT_OK_AND_ASSIGN(const Update update,
                       subscriber_.Fetch(targets_, {.name = "kv"}));
  EXPECT_FALSE(owner.expired());
  EXPECT_OK(publisher_.Retire("kv"));
  EXPECT_TRUE(owner.expired());
  std::ranges::fill(source_, -1);
  EXPECT_OK(update.Apply(targets_));
  EXPECT_TRUE(TargetHolds(9));
  EXPECT_CODE(subscriber_.Pull(targets_, {.timeout = kBriefly, .name = "kv"}),
              kDeadlineExceeded);
}

TEST_P(Publishing, ALateSubscriberReadsFromARelayOrGoesAroundIt) {
  const Subscriber relay = Subscribe({publisher_.url()}, kAnyTcpUrl);
  Publish(1, publisher_);
  EXPECT_OK(relay.Fetch(targets_));
  EXPECT_OK(subscriber_.Pull(targets_));
  EXPECT_TRUE(TargetHolds(1));
  // On a busy host it may try the publisher for the rest.
  EXPECT_EQ(subscriber_.counters().relay_bytes > 0, GetParam() == "tcp");
  relay.Close();
  std::ranges::fill(target_, -1);
  EXPECT_OK(subscriber_.Pull(targets_));
  EXPECT_TRUE(TargetHolds(1));
}

// The relay's link is alive, but it takes one chunk and then none until the
// other is done.
TEST(Subscriber, GoesOnFromAnotherSourceIfItsRelayIsSlow) {
  const Publisher publisher = NewPublisher();
  Floats weights = Ramp(1 << 20, 1), first(weights.size()), second = first;
  EXPECT_OK(publisher.Publish({Whole("w", weights)}));
  const SubscriberOptions options = {
      .connect = {.paths = {{"tcp"}}}, .relay = kAnyTcpUrl, .context = {}};
  const Subscriber relay =
      OrDie(Subscriber::Create({publisher.url()}, options));
  const Subscriber behind =
      OrDie(Subscriber::Create({publisher.url()}, options));
  bool has_begun = false;
  const auto overtake = [&](CallProgress progress) {
    if (progress.done == 0 || std::exchange(has_begun, true)) return;
    EXPECT_OK(behind.Pull({Whole("w", second)}));
  };
  EXPECT_OK(relay.Pull({Whole("w", first)}, {.on_progress = overtake}));
  EXPECT_TRUE(first == weights && second == weights);
  const SubscriberCounters counters = behind.counters();
  EXPECT_LE(counters.relay_bytes, publish::ChunkBytes(4 * weights.size()));
  EXPECT_EQ(counters.relay_bytes + counters.publisher_bytes,
            4 * weights.size());
}

TEST_P(Publishing, ConvertsFloatsAndLeavesTheRest) {
  const std::array<float, 2> floats = {1.00390625F, -3};
  const int64_t step = 7;
  const std::vector<Shard> shards = {{"w", TensorView::Of(floats.data(), {2})},
                                     {"step", TensorView::Of(&step, {})},
                                     {"none", {.dtype = kFloat32}}};
  EXPECT_CONTAINS(publisher_.Publish(shards, {.dtype = kInt8}).status(),
                  "float32 cannot be converted to int8");
  EXPECT_OK(publisher_.Publish(shards, {.dtype = kBFloat16}));
  std::array<uint16_t, 2> bits = {};
  int64_t got = 0;
  EXPECT_OK(subscriber_.Pull({{"w", {bits.data(), kBFloat16, {2}}},
                              {"step", TensorView::Of(&got, {})},
                              {"none", {.dtype = kBFloat16}}}));
  EXPECT_EQ(bits, (std::array<uint16_t, 2>{0x3f80, 0xc040}));
  EXPECT_EQ(got, 7);
}

// It speaks the protocol by hand.
class RawReader {
 public:
  explicit RawReader(const Publisher& publisher)
      : pipe_(OrDie(context_.Connect(publisher.url()))) {}

  const Pipe& pipe() const { return pipe_; }

  absl::StatusOr<std::string> Ask(publish::Request::Body body) const {
    EXPECT_OK(pipe_.Send({Encode(publish::Request{1, std::move(body)})}));
    const Message reply = OrDie(pipe_.Receive({.tag = publish::kReplyTag}));
    return OrDie(publish::DecodeReply(reply.metadata)).body;
  }

  std::string Newest() const {
    return OrDie(publish::DecodeListing(OrDie(Ask(publish::WatchRequest{}))))
        .versions.back()
        .snapshot;
  }

  // It asks for data, and never takes it.
  void Stall(const std::string& snapshot, int64_t count) const {
    const std::string pieces =
        Encode(publish::Piece{0, publish::Box::All({count})});
    const auto source = OrDie(publish::DecodeSource(
        OrDie(Ask(publish::JoinRequest{snapshot, pieces}))));
    EXPECT_OK(pipe_.Send({Encode(
        publish::Request{1, publish::ReadRequest{source.feed, 0, 1, 2}})}));
    EXPECT_OK(pipe_.Peek({.tag = 2}));
  }

 private:
  Context context_ = NewContext();
  Pipe pipe_;
};

TEST(Publisher, RetiresLiveMemoryPastAStalledReader) {
  const Publisher publisher = NewPublisher();
  auto pool = std::make_unique<Floats>(1 << 20);
  EXPECT_OK(publisher.Publish({Whole("w", *pool)}, {.copy = false}));
  const RawReader reader(publisher);
  const std::string snapshot = reader.Newest();
  reader.Stall(snapshot, 1 << 20);
  EXPECT_OK(publisher.Retire());
  pool.reset();
  EXPECT_CODE(reader.Ask(publish::DescribeRequest{snapshot}), kNotFound);
  EXPECT_CODE(reader.pipe().Receive({.timeout = kBriefly, .tag = 2}),
              kDeadlineExceeded);
}

TEST(Publisher, TakesAnOldSnapshotFromAStalledReader) {
  const Publisher publisher =
      NewPublisher({.keep = 1, .stall_timeout = kBriefly});
  Floats weights(1 << 20);
  EXPECT_OK(publisher.Publish({Whole("w", weights)}));
  const RawReader reader(publisher);
  const std::string snapshot = reader.Newest();
  reader.Stall(snapshot, 1 << 20);
  EXPECT_OK(publisher.Publish({Whole("w", weights)}));
  WaitUntil(
      [&] { return !reader.pipe().Peek({.timeout = {}, .tag = 2}).ok(); });
  EXPECT_CODE(reader.Ask(publish::DescribeRequest{snapshot}), kNotFound);
}

TEST(Publisher, GivesNoNewReaderARetiredSnapshotAndNoReadAnOldTag) {
  const Publisher publisher = NewPublisher();
  Floats weights(1 << 20);
  EXPECT_OK(publisher.Publish({Whole("w", weights)}));
  const RawReader first(publisher), second(publisher);
  const std::string snapshot = first.Newest();
  first.Stall(snapshot, 1 << 20);
  EXPECT_OK(publisher.Retire());
  EXPECT_CODE(second.Ask(publish::DescribeRequest{snapshot}), kNotFound);
  EXPECT_OK(first.pipe().Send(
      {Encode(publish::Request{1, publish::ReadRequest{"", 0, 1, 2}})}));
  EXPECT_CAUSE(first.pipe().Receive(), kPeerLost);
}

TEST(Subscriber, HearsOfAChunkOverItsOwnLimit) {
  const Publisher publisher = NewPublisher();
  Floats one(1), other(1);
  const std::vector<Shard> shards = {Whole("one", one), Whole("other", other)};
  EXPECT_OK(publisher.Publish(shards));
  const Subscriber subscriber = OrDie(Subscriber::Create(
      {publisher.url()}, {.connect = {.paths = {{"tcp"}}},
                          .context = {.limits = {.tensors = 1}}}));
  EXPECT_CONTAINS(subscriber.Pull(shards).status(), "limits.tensors");
}

TEST(Publisher, RefusesBadRequestsAndGoesOn) {
  const Publisher publisher = NewPublisher();
  Floats weights(8);
  EXPECT_OK(publisher.Publish({Whole("w", weights)}));
  const RawReader reader(publisher);
  const std::string snapshot = reader.Newest();
  for (const publish::Piece& piece :
       std::vector<publish::Piece>{{1, {{0}, {8}}},
                                   {0, {{1}, {8}}},
                                   {0, {{0}, {0}}},
                                   {0, {{0, 0}, {1, 1}}},
                                   {0, {{0}, {1}}, 0, {8}},
                                   {0, {{0}, {1}}, 1, {0}}}) {
    EXPECT_CONTAINS(
        reader.Ask(publish::JoinRequest{snapshot, Encode(piece)}).status(),
        "malformed piece");
  }
  EXPECT_OK(reader.pipe().Send({"hello"}));
  EXPECT_CAUSE(reader.pipe().Receive(), kPeerLost);
  EXPECT_OK(
      OrDie(Subscriber::Create({publisher.url()})).Pull({Whole("w", weights)}));
}

TEST(Subscriber, FailsAtOnceWhereTryingAgainIsNoUse) {
  const Publisher publisher =
      NewPublisher({.listen = {.credentials = TestSecret()}});
  EXPECT_OK(publisher.Publish({}));
  EXPECT_CODE(OrDie(Subscriber::Create({publisher.url()})).Pull({}),
              kUnauthenticated);
  EXPECT_CODE(OrDie(Subscriber::Create({"nonsense"})).Pull({}),
              kInvalidArgument);
  EXPECT_CODE(OrDie(Subscriber::Create({"shm://tpl-test-nobody"},
                                       {.wait_for_listener = false}))
                  .Pull({}),
              kUnavailable);
  EXPECT_OK(
      OrDie(Subscriber::Create({publisher.url()},
                               {.connect = {.credentials = TestSecret()}}))
          .Pull({}));
}

}  // namespace
}  // namespace tensorpipe_like::test
