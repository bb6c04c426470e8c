// The program's code that runs inside the library, doing what it should not.
#include <atomic>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "tests/api/link.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {
namespace {

absl::StatusOr<std::shared_ptr<void>> AllocateOnHeap(size_t size) {
  return std::shared_ptr<void>(std::make_unique<char[]>(size));
}

// The callback outlasts the peer timeout, and then a transfer to its context.
TEST(LongCallback, DoesNotMakeItsContextLookDead) {
  constexpr absl::Duration kPeerTimeout = absl::Seconds(1);
  RunTwoSides([&](Side& side) {
    const Context context = NewContext({.peer_timeout = kPeerTimeout});
    const Pipe pipe = OrDie(ConnectSides(side, context));
    if (side.is_local()) {
      EXPECT_OK(pipe.Send({}));
      EXPECT_CODE(pipe.Receive({.timeout = 1.5 * kPeerTimeout}),
                  kDeadlineExceeded);
      EXPECT_OK(pipe.Send(PatternMessage(kLarge)));
      side.Barrier();
    } else {
      std::promise<void> returned;
      pipe.AsyncReceive({}, [&](const absl::StatusOr<Message>& /*message*/) {
        side.Barrier();
        returned.set_value();
      });
      const Operation next = pipe.AsyncReceive({}, {});
      returned.get_future().wait();  // Not Wait(), which would do the work.
      EXPECT_OK(next.Wait());
    }
    side.Barrier();
  });
}

TEST(LogSink, FindsItsContextsHandlesInert) {
  std::optional<Link> link;
  std::vector<absl::Status> results;
  std::atomic<bool> meddling = false;
  Operation pending;
  const auto meddle = [&](LogLevel /*level*/, std::string_view /*line*/) {
    if (!meddling.exchange(false)) return;
    pending.Cancel();
    link->client.Abort();
    link->listener = {};
    EXPECT_FALSE(pending.done());
    results = {link->client.Describe().state,
               link->client.Send({}),
               link->client.AsyncSend({}).Wait(),
               link->client.ReceiveInto({}).status(),
               link->client_context.Close(),
               pending.Wait()};
  };
  link = Connected({.log_level = LogLevel::kInfo, .log_sink = meddle});
  pending = link->client.AsyncReceiveInto({});
  const Listener other = OrDie(link->server_context.Listen(kAnyShmUrl));
  meddling = true;
  EXPECT_OK(link->client_context.Connect(other.url()));

  ASSERT_FALSE(results.empty());
  for (const absl::Status& result : results) {
    EXPECT_CODE(result, kFailedPrecondition);
    EXPECT_CONTAINS(result, "log sink");
  }
  EXPECT_OK(link->server.Send({}));
  EXPECT_OK(pending.Wait());
}

TEST(AllocatorMisuse, BlockingCallsOnItsOwnContextFail) {
  const Link link = Connected();
  ASSERT_OK(link.server.Send(PatternMessage(kSmall)));
  const auto allocator = [&](const TensorDescriptor& tensor, Device device,
                             Stream) {
    EXPECT_CODE(link.client.Receive(), kFailedPrecondition);
    EXPECT_CODE(link.client.Send({}), kFailedPrecondition);
    EXPECT_CODE(link.client.AsyncReceiveInto({}).Wait(), kFailedPrecondition);
    EXPECT_CODE(link.client.Close(), kFailedPrecondition);
    EXPECT_CONTAINS(link.client_context.Close(), "an allocator must not block");
    return link.client_context.Allocate(device, tensor.byte_size);
  };
  EXPECT_OK(link.client.Receive({.allocator = allocator}));
  EXPECT_OK(Deliver(link.client, link.server));
}

TEST(AllocatorMisuse, ItMayDestroyItsContext) {
  Link link = Connected();
  ASSERT_OK(link.server.Send(PatternMessage(kSmall)));
  const absl::Status status =
      link.client
          .Receive({.allocator =
                        [&](const TensorDescriptor& tensor, Device, Stream) {
                          link.client_context = {};
                          return AllocateOnHeap(tensor.byte_size);
                        }})
          .status();
  EXPECT_TRUE(status.ok() || HasCause(status, Cause::kClosed)) << status;
  EXPECT_CAUSE(link.server.Receive(), kPeerClosed);
}

TEST(AllocatorMisuse, AnExceptionOrANullPointerLeavesTheMessage) {
  const Link link = Connected();
  ASSERT_OK(link.server.Send(PatternMessage(kSmall)));
  const auto receive_with = [&link](auto allocate) {
    return link.client
        .Receive(
            {.allocator = [&](const TensorDescriptor&, Device,
                              Stream) -> absl::StatusOr<std::shared_ptr<void>> {
              return allocate();
            }})
        .status();
  };
  using Memory = std::shared_ptr<void>;
  EXPECT_CODE(receive_with([]() -> Memory { throw std::bad_alloc(); }),
              kResourceExhausted);
  EXPECT_CONTAINS(
      receive_with([]() -> Memory { throw std::runtime_error("no pool"); }),
      "no pool");
  EXPECT_CONTAINS(receive_with([] { return Memory(); }), "its data is null");
  EXPECT_OK(ReceivePattern(link.client, kSmall));
}

}  // namespace
}  // namespace tensorpipe_like::test
