// The ends of a pipe, with work in flight: close, abort and a killed peer.
#include <vector>

#include "tests/conformance/conformance.h"
#include "tests/support/or_die.h"

namespace tensorpipe_like::test {
namespace {

TEST_P(Conformance, CloseLetsPendingSendsFinish) {
  const std::vector<size_t> sizes = {kSmall, kLarge, kSmall, kHuge, kSmall};
  Run(
      [&](End& end) {
        const Operation receive = end.pipe.AsyncReceive({}, {});
        std::vector<Operation> sends;
        sends.reserve(sizes.size());
        for (const size_t size : sizes) {
          sends.push_back(
              end.pipe.AsyncSend(end.NewMessage(size, sends.size())));
        }
        const Operation close = end.pipe.AsyncClose();
        EXPECT_CAUSE(receive.Wait(), kClosed);
        const Operation refused = end.pipe.AsyncSend({});
        EXPECT_CAUSE(end.pipe.Receive(), kClosed);
        EXPECT_FALSE(close.done());
        end.Barrier();
        EXPECT_CAUSE(refused.Wait(), kClosed);
        EXPECT_OK(close.Wait());
        for (const Operation& send : sends) EXPECT_OK(send.Wait());
        EXPECT_OK(end.pipe.Close());
        EXPECT_CAUSE(end.pipe.status(), kClosed);
      },
      [&](End& end) {
        end.Barrier();
        for (size_t i = 0; i < sizes.size(); ++i) {
          EXPECT_OK(end.Receive(sizes[i], i));
        }
        EXPECT_CAUSE(end.pipe.Receive(), kPeerClosed);
      });
}

TEST_P(Conformance, MessagesStayReceivableAfterTheSenderIsGone) {
  constexpr uint64_t kCount = 20;
  Run(
      [](End& end) {
        ASSERT_OK(end.Send(kLarge, kCount));
        for (uint64_t i = 0; i < kCount; ++i) {
          ASSERT_OK(end.Send(kEagerBytes, i));
        }
        EXPECT_OK(end.pipe.Close());
        EXPECT_OK(end.context.Close());
        end.Barrier();
      },
      [](End& end) {
        ASSERT_OK(end.Receive(kLarge, kCount));
        end.Barrier();
        EXPECT_CAUSE(end.pipe.Send({}), kPeerClosed);
        for (uint64_t i = 0; i < kCount; ++i) {
          EXPECT_OK(end.Receive(kEagerBytes, i));
        }
        const absl::Status status = end.pipe.Receive().status();
        EXPECT_CAUSE(status, kPeerClosed);
        EXPECT_CONTAINS(status, "sender");
        EXPECT_OK(end.pipe.Close());
      });
}

TEST_P(Conformance, CloseFailsThePeersWaitingSends) {
  Run(
      [](End& end) {
        ASSERT_OK(end.Send(kLarge, 1));
        const Operation send = end.pipe.AsyncSend(end.NewMessage(kLarge, 2));
        end.Barrier();
        EXPECT_CAUSE(send.Wait(), kPeerClosed);
        EXPECT_CAUSE(end.pipe.Receive(), kPeerClosed);
      },
      [](End& end) {
        ASSERT_OK(end.Receive(kLarge, 1));
        end.Barrier();
        EXPECT_OK(end.pipe.Close());
      });
}

TEST_P(Conformance, BothSidesCloseAtOnce) {
  const auto close = [](End& end) {
    const Operation first = end.pipe.AsyncSend(end.NewMessage(kLarge, 1));
    EXPECT_OK(end.Receive(kLarge, 1));
    EXPECT_OK(first.Wait());
    // Nobody will receive this one, and neither close may wait for that.
    const Operation unwanted = end.pipe.AsyncSend(end.NewMessage(kLarge, 3));
    end.Barrier();
    EXPECT_OK(end.pipe.Close());
    EXPECT_CAUSE(unwanted.Wait(), kPeerClosed);
  };
  Run(close, close);
}

TEST_P(Conformance, ACloseThatTimesOutAborts) {
  Run(
      [](End& end) {
        ASSERT_OK(end.Send(kLarge, 1));
        end.Barrier();  // An abort may lose what has not been received.
        const Operation send = end.pipe.AsyncSend(end.NewMessage(kLarge, 2));
        EXPECT_CODE(end.pipe.Close({.timeout = absl::Milliseconds(20)}),
                    kDeadlineExceeded);
        EXPECT_CAUSE(send.Wait(), kClosed);
        EXPECT_CODE(end.pipe.Close(), kDeadlineExceeded);
        end.Barrier();
      },
      [](End& end) {
        ASSERT_OK(end.Receive(kLarge, 1));
        end.Barrier();
        end.Barrier();
        EXPECT_CAUSE(end.pipe.Receive(end.OnOwnDevice()), kPeerLost);
        EXPECT_CAUSE(end.pipe.status(), kPeerLost);
      });
}

// The rest end the pipe while the second of two messages is under way. The
// receiver has halted it by the time that Start...() return.
constexpr Scenario kHalting = {.receiver_progress = Progress::kManual};

Operation StartHaltedSend(End& end, const TestBuffer& source) {
  source.Fill(1);
  EXPECT_OK(end.pipe.Send({.tensors = {source.tensor()}}));
  source.Fill(2);
  Operation send = end.pipe.AsyncSend({.tensors = {source.tensor()}});
  end.side.Barrier();
  return send;
}

Operation StartHaltedReceive(End& end, const TestBuffer& target) {
  EXPECT_OK(end.ReceiveWhole(target, 1));
  const IncomingMessage incoming = OrDie(end.pipe.ReceiveDescriptor());
  Operation receive = incoming.AsyncReceiveInto({target.tensor()});
  end.PollPartway(receive, target, 2, 0.25);
  end.side.Barrier();
  return receive;
}

// Where a channel buffers much, the transfer may be past stopping.
void ExpectWholeOr(Cause cause, const Operation& receive,
                   const TestBuffer& target) {
  Checkpoint("waiting for a halted receive");
  const absl::Status status = receive.Wait();
  EXPECT_TRUE(status.ok() ? IsOk(target.Holds(2)) : HasCause(status, cause));
  target.Fill(kReusedSeed);
}

void ExpectSentOr(Cause cause, const Operation& send,
                  const TestBuffer& source) {
  Checkpoint("waiting for a halted send");
  const absl::Status status = send.Wait();
  EXPECT_TRUE(status.ok() || HasCause(status, cause)) << status;
  source.Fill(kReusedSeed);
}

TEST_P(Conformance, TheReceiverClosesInMidTransfer) {
  Run(
      kHalting,
      [](End& end) {
        const TestBuffer source = end.memory.New(kHuge);
        ExpectSentOr(Cause::kPeerClosed, StartHaltedSend(end, source), source);
        EXPECT_CAUSE(end.pipe.Receive(), kPeerClosed);
        end.Barrier();
      },
      [](End& end) {
        const TestBuffer target = end.memory.New(kHuge);
        const Operation receive = StartHaltedReceive(end, target);
        const Operation close = end.pipe.AsyncClose();
        ExpectWholeOr(Cause::kClosed, receive, target);
        EXPECT_OK(close.Wait());
        end.Barrier();
        EXPECT_OK(target.Holds(kReusedSeed));
      });
}

TEST_P(Conformance, TheReceiverAbortsInMidTransfer) {
  Run(
      kHalting,
      [](End& end) {
        const TestBuffer source = end.memory.New(kHuge);
        ExpectSentOr(Cause::kPeerLost, StartHaltedSend(end, source), source);
        EXPECT_CAUSE(end.pipe.Receive(), kPeerLost);
        end.Barrier();
      },
      [](End& end) {
        const TestBuffer target = end.memory.New(kHuge);
        const Operation receive = StartHaltedReceive(end, target);
        end.pipe.Abort();
        ExpectWholeOr(Cause::kClosed, receive, target);
        EXPECT_CAUSE(end.pipe.Send({}), kClosed);
        end.Barrier();
        EXPECT_OK(target.Holds(kReusedSeed));
      });
}

TEST_P(Conformance, TheSenderAbortsInMidTransfer) {
  Run(
      kHalting,
      [](End& end) {
        const TestBuffer source = end.memory.New(kHuge);
        const Operation send = StartHaltedSend(end, source);
        end.pipe.Abort();
        ExpectSentOr(Cause::kClosed, send, source);
        end.side.Tell(send.Wait().ok() ? "sent" : "failed");
        end.Barrier();
      },
      [](End& end) {
        const TestBuffer target = end.memory.New(kHuge);
        const Operation receive = StartHaltedReceive(end, target);
        // By now the source is reused, and a puller must not deliver that.
        if (end.side.Hear() == "failed") {
          EXPECT_CAUSE(receive.Wait(), kPeerLost);
        }
        ExpectWholeOr(Cause::kPeerLost, receive, target);
        EXPECT_CAUSE(end.pipe.Receive(), kPeerLost);
        end.Barrier();
        EXPECT_OK(target.Holds(kReusedSeed));
      });
}

TEST_P(ProcessConformance, TheSenderIsKilledInMidTransfer) {
  Run(
      {.receiver_progress = Progress::kManual, .receiver_is_local = true},
      [](End& end) {
        const TestBuffer source = end.memory.New(kHuge);
        StartHaltedSend(end, source);
        end.side.AwaitKill();
      },
      [](End& end) {
        const TestBuffer target = end.memory.New(kHuge);
        const Operation receive = StartHaltedReceive(end, target);
        end.side.peer_process().Kill();
        ExpectWholeOr(Cause::kPeerLost, receive, target);
        const absl::Status status = end.pipe.Receive().status();
        EXPECT_CAUSE(status, kPeerLost);
        EXPECT_CONTAINS(status, "sender");
        EXPECT_CONTAINS(status, end.path.transport);
        EXPECT_OK(target.Holds(kReusedSeed));
      });
}

TEST_P(ProcessConformance, TheReceiverIsKilledInMidTransfer) {
  Run(
      kHalting,
      [](End& end) {
        const TestBuffer source = end.memory.New(kHuge);
        const Operation send = StartHaltedSend(end, source);
        const Operation queued = end.pipe.AsyncSend(end.NewMessage(kLarge, 3));
        end.side.peer_process().Kill();
        ExpectSentOr(Cause::kPeerLost, send, source);
        EXPECT_CAUSE(queued.Wait(), kPeerLost);
        EXPECT_CAUSE(end.pipe.Send({}), kPeerLost);
        EXPECT_CAUSE(end.pipe.Close(), kPeerLost);
      },
      [](End& end) {
        const TestBuffer target = end.memory.New(kHuge);
        StartHaltedReceive(end, target);
        end.side.AwaitKill();
      });
}

}  // namespace
}  // namespace tensorpipe_like::test
