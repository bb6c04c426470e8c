// What somebody on the network can see and do.
#include "tensorpipe_like/channel.h"
#include "tests/security/relay.h"
#include "tests/security/server.h"

namespace tensorpipe_like::test {
namespace {

// All that the connector sends in a pipe's life.
std::string Overhear(Server& server, const Credentials& credentials) {
  server.Listen({.paths = TcpOnly(), .credentials = credentials});
  std::string overheard;
  {
    const Relay relay(server.listener,
                      [&](Relay::From from, std::string& bytes) {
                        if (from == Relay::From::kConnector) overheard += bytes;
                      });
    const Pipe client = OrDie(server.client_context.Connect(
        relay.url(), {.credentials = credentials}));
    const Pipe served = OrDie(server.listener.Accept());
    EXPECT_OK(client.Send({.metadata = "private metadata"}));
    EXPECT_OK(served.Receive());
    EXPECT_OK(Deliver(client, served));
    EXPECT_OK(client.Close());
  }
  return overheard;
}

TEST(Encryption, HidesNamesMetadataAndTensors) {
  Server server;
  const std::string plain = Overhear(server, Credentials());
  const std::string encrypted = Overhear(server, TestSecret());
  for (const std::string& secret :
       {std::string("client"), std::string("private metadata"),
        PatternString(kLarge, kLarge).substr(1000, 32)}) {
    EXPECT_NE(plain.find(secret), std::string::npos);
    EXPECT_EQ(encrypted.find(secret), std::string::npos);
  }
}

TEST(Encryption, ARecordingCannotBePlayedAgain) {
  Server server;
  const std::string recording = Overhear(server, TestSecret());
  const RawSocket stranger = RawSocket::ConnectedTo(server.listener);
  stranger.Offer(recording);
  stranger.AwaitHangUp();
  server.log.Await("the TLS handshake failed");
  EXPECT_FALSE(server.HasPipe());
}

TEST(Encryption, AChangedBitEndsThePipeAndIsNotDelivered) {
  Server server;
  server.Listen({.paths = TcpOnly(), .credentials = TestSecret()});
  size_t passed = 0;
  const Relay relay(server.listener, [&](Relay::From from, std::string& bytes) {
    if (from == Relay::From::kListener) return;
    const size_t place = kLarge / 2 - passed;
    if (place < bytes.size()) bytes[place] ^= 1;
    passed += bytes.size();
  });
  const Pipe client = OrDie(server.client_context.Connect(
      relay.url(), {.credentials = TestSecret()}));
  const Pipe served = OrDie(server.listener.Accept());
  const absl::Status status = Deliver(client, served);
  EXPECT_CAUSE(status, kPeerFaulty);
  EXPECT_CONTAINS(status, "tampered");
}

// `basic`, as a channel from outside the tree that makes no promise.
class Unsworn final : public Channel {
 public:
  explicit Unsworn(std::shared_ptr<Channel> basic) : basic_(std::move(basic)) {}

  absl::StatusOr<std::unique_ptr<Lane>> OpenReceiver(
      const LaneRequest& request) override {
    return basic_->OpenReceiver(request);
  }
  absl::StatusOr<std::unique_ptr<Lane>> OpenSender(
      const LaneRequest& request) override {
    return basic_->OpenSender(request);
  }

 private:
  const std::shared_ptr<Channel> basic_;
};

TEST(Encryption, AChannelThatMayLeakNeedsLeaveFromBothEnds) {
  Server server;
  for (const Context* context : {&server.context, &server.client_context}) {
    const ChannelRegistry channels = context->cpu_channels();
    OrDie(channels.Register(
        "rdma", 1000,
        std::make_shared<Unsworn>(OrDie(channels.Find("basic")))));
  }
  const auto is_used = [&](const Credentials& credentials,
                           const PathPolicy& listen,
                           const PathPolicy& connect) {
    server.Listen({.paths = listen, .credentials = credentials});
    const Pipe client =
        OrDie(server.Connect({.paths = connect, .credentials = credentials}));
    EXPECT_OK(Deliver(client, OrDie(server.listener.Accept())));
    const PipeInfo info = client.Describe();
    const bool used = CarriedBytes(info.sent).contains("rdma");
    EXPECT_NE(used, static_cast<bool>(
                        Contains(info.ToString(), "allow_unencrypted")));
    return used;
  };
  const PathPolicy allowing = {.allow_unencrypted = {"rdma"}};
  EXPECT_TRUE(is_used(Credentials(), {}, {}));
  EXPECT_FALSE(is_used(TestSecret(), {}, {}));
  EXPECT_FALSE(is_used(TestSecret(), allowing, {}));
  EXPECT_FALSE(is_used(TestSecret(), {}, allowing));
  EXPECT_TRUE(is_used(TestSecret(), allowing, allowing));
  EXPECT_CAUSE(server.Connect({.paths = {.require = {"rdma"}},
                               .credentials = TestSecret()}),
               kNoPath);
  EXPECT_CODE(server.Connect({.paths = {.allow_unencrypted = {"typo"}}}),
              kInvalidArgument);
}

TEST(Encryption, EveryBuiltInChannelButUcxIsConfidential) {
  const Context context = NewContext();
  for (const ChannelRegistry& channels :
       {context.cpu_channels(), context.cuda_channels()}) {
    ASSERT_FALSE(channels.List().empty());
    for (const auto& entry : channels.List())
      EXPECT_EQ(entry.backend->traits().confidential, entry.name != "ucx")
          << entry.name;
  }
}

}  // namespace
}  // namespace tensorpipe_like::test
