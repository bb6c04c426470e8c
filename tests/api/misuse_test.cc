// The program's code that runs inside the library, doing what it should not.
#include <atomic>
#include <future>
#include <optional>
#include <stop_token>
#include <string>

#include "tests/api/link.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {
namespace {

absl::StatusOr<std::shared_ptr<void>> AllocateOnHeap(size_t size) {
  return std::shared_ptr<void>(std::make_unique<char[]>(size));
}

// The callback outlasts the peer timeout, and then a transfer to its context.
TEST(LongCallback, DoesNotMakeItsContextLookDead) {
  constexpr absl::Duration kPeerTimeout = absl::Seconds(3);
  RunTwoSides([&](Side& side) {
    const Context context = NewContext({.peer_timeout = kPeerTimeout});
    const Pipe pipe = OrDie(ConnectSides(side, context));
    if (side.is_local()) {
      EXPECT_OK(pipe.Send({}));
      EXPECT_CODE(pipe.Receive({.timeout = 1.2 * kPeerTimeout}),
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

TEST(LogSink, MayCancelBlockAndDestroyItsContext) {
  std::promise<void> ready;
  const std::future<void> is_ready = ready.get_future();
  // The sink is still inside set_value() when the test ends.
  const auto meddled = std::make_shared<std::promise<void>>();
  std::stop_source stop;
  std::optional<Link> link;
  const auto meddle = [&, meddled](const LogRecord&) {
    is_ready.wait();
    EXPECT_OK(link->client.status());
    const Operation receive =
        link->client.AsyncReceiveInto({}, {.stop = stop.get_token()});
    stop.request_stop();
    EXPECT_CODE(receive.Wait(), kCancelled);
    EXPECT_OK(link->client.Send(PatternMessage(kLarge)));
    link->client_context = {};
    meddled->set_value();
  };
  const std::future<void> done = meddled->get_future();
  link = Connected({.log_level = LogLevel::kInfo, .log_sink = meddle});
  ready.set_value();
  EXPECT_OK(ReceivePattern(link->server, kLarge));
  EXPECT_CAUSE(link->server.Receive(), kPeerClosed);
  done.wait();
}

TEST(LogSink, ThatIsStuckHoldsUpNoPipeAndHearsWhatItMissed) {
  std::atomic<bool> stuck = true;
  std::string last_line;
  const auto sink = [&](const LogRecord& record) {
    stuck.wait(true);
    last_line = record.line;
  };
  const Link link = Connected({.log_sink = sink});
  link.client.Abort();
  Operation last;
  for (int i = 0; i < 4200; ++i) {
    last = link.client.AsyncSend({}, {}, [](const absl::Status&) { throw 0; });
  }
  EXPECT_CAUSE(last.Wait(), kClosed);
  EXPECT_OK(link.client_context.Connect(link.listener.url()));
  stuck = false;
  stuck.notify_all();
  link.client_context.Close().IgnoreError();
  EXPECT_CONTAINS(last_line, "the log fell behind, and lost lines: 10");
}

TEST(AllocatorMisuse, BlockingCallsOnItsOwnContextFail) {
  const Link link = Connected();
  ASSERT_OK(link.server.Send(PatternMessage(kSmall)));
  const auto allocator = [&](const AllocationRequest& request) {
    EXPECT_CODE(link.client.Receive(), kFailedPrecondition);
    EXPECT_CODE(link.client.Send({}), kFailedPrecondition);
    EXPECT_CODE(link.client.AsyncReceiveInto({}).Wait(), kFailedPrecondition);
    EXPECT_CODE(link.client.Close(), kFailedPrecondition);
    EXPECT_CONTAINS(link.client_context.Close(), "an allocator must not block");
    EXPECT_CODE(link.client_context.Listen("tcp://localhost:0"),
                kFailedPrecondition);
    EXPECT_OK(link.client_context.Listen("tcp://127.0.0.1:0"));
    return link.client_context.Allocate(request.device,
                                        request.tensor.byte_size);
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
                        [&](const AllocationRequest& request) {
                          link.client_context = {};
                          return AllocateOnHeap(request.tensor.byte_size);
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
        .Receive({.allocator = [&](const AllocationRequest&)
                      -> absl::StatusOr<std::shared_ptr<void>> {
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
