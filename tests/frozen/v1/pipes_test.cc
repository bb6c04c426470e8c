// Written against release 1.0, and never edited.
//
// Contexts, listeners and pipes, with the built-in back ends.
#include <poll.h>

#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "tests/frozen/v1/common.h"

namespace frozen_v1 {
namespace {

// Starts an Async call, and gives what its callback got.
template <typename T, typename Start>
T Outcome(Start start) {
  absl::StatusOr<T> outcome;
  tpl::Callback<absl::StatusOr<T>> keep = [&outcome](absl::StatusOr<T> result) {
    outcome = std::move(result);
  };
  const tpl::Operation operation = start(std::move(keep));
  Must(operation.Wait());
  EXPECT_TRUE(operation.done());
  return Must(std::move(outcome));
}

TEST(Contexts, TakeEveryOption) {
  std::promise<std::string> first_line;
  std::once_flag once;
  const tpl::LogSink sink = [&](const tpl::LogRecord& record) {
    if (record.level != tpl::LogLevel::kInfo) return;
    EXPECT_GT(record.time, absl::UnixEpoch());
    std::call_once(once,
                   [&] { first_line.set_value(std::string(record.line)); });
  };
  const tpl::Limits limits = {.descriptor_bytes = 1 << 20,
                              .tensors = 1,
                              .receive_bytes = 1 << 20,
                              .pending_handshakes = 8,
                              .handshake_timeout = kLong,
                              .unaccepted_pipes = 8,
                              .ahead_bytes = 0};
  Peers peers({.name = "sample",
               .progress = tpl::Progress::kBackgroundThread,
               .eager_bytes = 1024,
               .credit_bytes = 1 << 20,
               .peer_timeout = kLong,
               .linger = kLong,
               .spin = absl::ZeroDuration(),
               .log_level = tpl::LogLevel::kInfo,
               .log_sink = sink,
               .credentials = tpl::Credentials(),
               .limits = limits,
               .stripes = 2,
               .ucx = tpl::Ucx::kOff});
  peers.Join("shm://");
  EXPECT_EQ(peers.client.name(), "sample");
  EXPECT_EQ(peers.in.peer_name(), "sample");
  EXPECT_NE(first_line.get_future().get(), "");
  EXPECT_EQ(tpl::CauseOf(peers.out.Send({.tensors = {{}, {}}})),
            tpl::Cause::kOverLimit);
  Must(peers.client.Close({.timeout = kLong, .stop = {}}));
  Must(peers.server.Close());
  EXPECT_EQ(tpl::CauseOf(peers.out.status()), tpl::Cause::kClosed);

  // Using these two would load UCX.
  static_assert(tpl::Ucx::kOn != tpl::Ucx::kUnencrypted);
  static_assert(tpl::LogLevel::kDebug != tpl::LogLevel::kWarning);
}

TEST(Contexts, CanBePolled) {
  const tpl::Context context = Must(tpl::Context::Create(
      {.progress = tpl::Progress::kManual, .log_level = tpl::LogLevel::kOff}));
  const tpl::Listener listener = Must(context.Listen("shm://"));
  std::vector<tpl::Pipe> ends;
  const auto keep = [&ends](absl::StatusOr<tpl::Pipe> pipe) {
    EXPECT_TRUE(pipe.ok()) << pipe.status();
    ends.push_back(std::move(pipe).value_or(tpl::Pipe()));
  };
  listener.AsyncAccept({}, keep);
  context.AsyncConnect(listener.url(), {}, keep);
  pollfd work = {.fd = Must(context.PollFd()), .events = POLLIN, .revents = 0};
  int callbacks = 0;
  while (ends.size() < 2) {
    poll(&work, 1, -1);
    callbacks += Must(context.Poll());
  }
  EXPECT_EQ(callbacks, 2);

  absl::Status sent = absl::UnknownError("not yet");
  ends[0].AsyncSend({}, {},
                    [&sent](absl::Status status) { sent = std::move(status); });
  EXPECT_EQ(Must(context.Poll(kLong)), 1);
  Must(sent);
}

TEST(Contexts, Allocate) {
  tpl::Context context;
  context = Must(tpl::Context::Create());
  const std::shared_ptr<void> memory =
      Must(context.Allocate(tpl::Device::Cpu(), 100));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.get()) % 64, 0U);
  const tpl::Tensor tensor = Must(context.AllocateTensor(tpl::kInt64, {2, 3}));
  EXPECT_EQ(tensor.view.byte_size(), 48U);
  EXPECT_EQ(tensor.view.data, tensor.owner.get());
  EXPECT_EQ(
      context
          .AllocateTensor(tpl::kInt64, {1}, Must(tpl::Device::Parse("x_none")))
          .status()
          .code(),
      StatusCode::kNotFound);
}

TEST(Handles, FailWhenEmpty) {
  for (const absl::Status& status :
       {tpl::Context().Close(), tpl::Listener().Accept().status(),
        tpl::Pipe().Send({}), tpl::IncomingMessage().Receive().status(),
        tpl::Operation().Wait()}) {
    EXPECT_EQ(status.code(), StatusCode::kFailedPrecondition);
  }
}

TEST(Listeners, TakeEveryOption) {
  const std::stop_source never;
  const tpl::PathPolicy paths = {.require = {"tcp", "basic"},
                                 .forbid = {"shm"},
                                 .allow_unencrypted = {"ucx"}};
  Peers peers;
  peers.listener = Must(peers.server.Listen("tcp://127.0.0.1:0",
                                            {.timeout = kLong,
                                             .stop = never.get_token(),
                                             .paths = paths,
                                             .credentials = tpl::Credentials(),
                                             .allowed_peers = {},
                                             .insecure = false}));
  const std::string url = peers.listener.url();
  EXPECT_EQ(peers.listener.urls(), Names{url});
  const tpl::ConnectOptions connect = {.timeout = kLong,
                                       .stop = never.get_token(),
                                       .wait_for_listener = true,
                                       .paths = {},
                                       .credentials = tpl::Credentials(),
                                       .allowed_peers = {}};
  peers.out = Outcome<tpl::Pipe>([&](auto keep) {
    return peers.client.AsyncConnect(url, connect, std::move(keep));
  });
  const tpl::AcceptOptions accept = {.timeout = kLong,
                                     .stop = never.get_token()};
  peers.in = Must(peers.listener.Accept(accept));
  peers.listener.Close();
  EXPECT_EQ(tpl::CauseOf(peers.listener.Accept().status()),
            tpl::Cause::kClosed);

  const tpl::PipeInfo info = peers.out.Describe();
  EXPECT_EQ(info.transport, "tcp");
  EXPECT_NE(info.peer_address, "");
  bool refused_shm = false;
  for (const tpl::RefusedTransport& refused : info.refused_transports) {
    refused_shm |= refused.name == "shm" && !refused.reason.empty();
  }
  EXPECT_TRUE(refused_shm);
}

class Pipes : public testing::Test, public Peers {
 protected:
  Pipes() : Peers({.name = "peer", .eager_bytes = 1024}) { Join("shm://"); }

  Numbers small = Ramp(6);
  Numbers target = Numbers(6);
  const tpl::Message message = {
      .metadata = "step 7",
      .tensors = {{.name = "numbers",
                   .view = TensorOver(small).view,
                   .metadata = "layer 1",
                   .target_device = tpl::Device::Cpu(),
                   .owner = nullptr}}};
};

TEST_F(Pipes, Receive) {
  const tpl::SendOptions send = {.timeout = kLong, .stop = {}};
  Must(out.Send(message, send));
  const tpl::Message received = Must(in.Receive());
  EXPECT_EQ(received.metadata, "step 7");
  ASSERT_EQ(received.tensors.size(), 1U);
  EXPECT_EQ(received.tensors[0].name, "numbers");
  EXPECT_EQ(received.tensors[0].metadata, "layer 1");
  EXPECT_EQ(NumbersIn(received.tensors[0]), small);

  const tpl::Allocator allocator =
      [this](const tpl::AllocationRequest& request) {
        EXPECT_EQ(request.stream, nullptr);
        return client.Allocate(request.device, request.tensor.byte_size);
      };
  const tpl::ReceiveOptions options = {.timeout = kLong,
                                       .stop = {},
                                       .device = tpl::Device::Cpu(),
                                       .stream = nullptr,
                                       .allocator = allocator,
                                       .max_bytes = 24};
  Must(out.Send(received));
  const auto again = Outcome<tpl::Message>(
      [&](auto keep) { return in.AsyncReceive(options, std::move(keep)); });
  EXPECT_EQ(NumbersIn(again.tensors.at(0)), small);
}

TEST_F(Pipes, ReceiveInto) {
  for (int i = 0; i < 3; ++i) Must(out.Send(message));
  EXPECT_EQ(tpl::CauseOf(in.ReceiveInto({}).status()), tpl::Cause::kMismatch);
  const tpl::ReceiveIntoOptions options = {.timeout = kLong, .stop = {}};
  const tpl::Receipt receipt =
      Must(in.ReceiveInto({TensorOver(target)}, options));
  EXPECT_EQ(receipt.metadata, "step 7");
  EXPECT_EQ(receipt.tensor_metadata[0], "layer 1");
  const std::string& none = receipt.tensor_metadata[SIZE_MAX];
  EXPECT_EQ(none, "");
  EXPECT_EQ(tpl::TensorMetadata(Names{"", "layer 2"})[1], "layer 2");
  EXPECT_EQ(std::exchange(target, Numbers(6)), small);

  Must(in.AsyncReceiveInto({TensorOver(target)}).Wait());
  EXPECT_EQ(target, small);
  const auto last = Outcome<tpl::Receipt>([&](auto keep) {
    return in.AsyncReceiveInto({TensorOver(target)}, options, std::move(keep));
  });
  EXPECT_EQ(last.metadata, "step 7");
}

TEST_F(Pipes, ReceiveDescriptor) {
  for (int i = 0; i < 6; ++i) Must(out.Send(message));
  const tpl::ReceiveDescriptorOptions options = {.timeout = kLong, .stop = {}};
  tpl::IncomingMessage incoming = Must(in.ReceiveDescriptor(options));
  const tpl::Descriptor descriptor = incoming.descriptor();
  EXPECT_EQ(descriptor.metadata, "step 7");
  const tpl::TensorDescriptor& tensor = descriptor.tensors.at(0);
  EXPECT_EQ(tensor.name, "numbers");
  EXPECT_EQ(tensor.dtype, tpl::kInt32);
  EXPECT_EQ(tensor.shape, tpl::Dims{6});
  EXPECT_EQ(tensor.byte_size, 24U);
  EXPECT_EQ(tensor.metadata, "layer 1");
  EXPECT_EQ(tensor.source_device, tpl::Device::Cpu());
  EXPECT_EQ(tensor.target_device, tpl::Device::Cpu());
  EXPECT_EQ(NumbersIn(Must(incoming.Receive({.timeout = kLong})).tensors.at(0)),
            small);

  incoming = Outcome<tpl::IncomingMessage>([&](auto keep) {
    return in.AsyncReceiveDescriptor(options, std::move(keep));
  });
  const auto whole = Outcome<tpl::Message>(
      [&](auto keep) { return incoming.AsyncReceive({}, std::move(keep)); });
  EXPECT_EQ(NumbersIn(whole.tensors.at(0)), small);

  incoming = Must(in.ReceiveDescriptor());
  Must(incoming.ReceiveInto({TensorOver(target)}, {.timeout = kLong}));
  EXPECT_EQ(std::exchange(target, Numbers(6)), small);

  incoming = Must(in.ReceiveDescriptor());
  Must(incoming.AsyncReceiveInto({TensorOver(target)}).Wait());
  EXPECT_EQ(target, small);

  incoming = Must(in.ReceiveDescriptor());
  const auto receipt = Outcome<tpl::Receipt>([&](auto keep) {
    return incoming.AsyncReceiveInto({TensorOver(target)}, {}, std::move(keep));
  });
  EXPECT_EQ(receipt.metadata, "step 7");

  incoming = Must(in.ReceiveDescriptor());
  incoming.Discard();
  EXPECT_EQ(incoming.ReceiveInto({TensorOver(target)}).status().code(),
            StatusCode::kFailedPrecondition);
}

TEST_F(Pipes, GiveUpWaiting) {
  const tpl::Operation receive = in.AsyncReceive({}, {});
  EXPECT_FALSE(receive.WaitFor(absl::ZeroDuration()));
  const tpl::TrafficInfo traffic = in.Describe().received;
  EXPECT_EQ(traffic.pending_operations, 1U);
  const tpl::PendingInfo pending = traffic.oldest_pending.value();
  EXPECT_EQ(pending.waits_for, tpl::Awaited::kMessage);
  EXPECT_GE(pending.age, absl::ZeroDuration());
  receive.Cancel();
  EXPECT_TRUE(receive.WaitFor(kLong));
  EXPECT_EQ(receive.Wait().code(), StatusCode::kCancelled);

  EXPECT_EQ(in.Receive({.timeout = absl::ZeroDuration()}).status().code(),
            StatusCode::kDeadlineExceeded);
  std::stop_source stop;
  stop.request_stop();
  EXPECT_EQ(in.Receive({.stop = stop.get_token()}).status().code(),
            StatusCode::kCancelled);
  Must(in.status());
}

TEST_F(Pipes, Describe) {
  Carry(message);
  const tpl::PipeInfo info = out.Describe();
  EXPECT_EQ(info.peer_name, "peer");
  Must(info.status);
  EXPECT_GE(info.wire_version, 1U);
  EXPECT_EQ(info.transport, "shm");
  EXPECT_EQ(info.sent.messages, 1U);
  EXPECT_EQ(info.sent.inline_bytes, 24U);
  EXPECT_EQ(info.received.messages, 0U);
  EXPECT_EQ(info.unreceived_messages, 0U);
  EXPECT_GE(info.peer_silence, absl::ZeroDuration());
  EXPECT_EQ(info.peer_identity.proof, tpl::Proof::kNone);
  EXPECT_EQ(info.cipher, "");
  EXPECT_NE(info.ToString(), "");
  EXPECT_EQ(Printed(info), info.ToString());
}

TEST_F(Pipes, Close) {
  Must(out.Send(message));
  Must(out.AsyncClose().Wait());
  absl::Status closed = absl::UnknownError("not yet");
  const tpl::CloseOptions options = {.timeout = kLong, .stop = {}};
  Must(out.AsyncClose(
              options,
              [&closed](absl::Status status) { closed = std::move(status); })
           .Wait());
  Must(closed);
  Must(out.Close(options));
  Must(out.Close());
  EXPECT_EQ(NumbersIn(Must(in.Receive()).tensors.at(0)), small);
  EXPECT_EQ(tpl::CauseOf(in.Receive().status()), tpl::Cause::kPeerClosed);
}

TEST_F(Pipes, Abort) {
  out.Abort();
  EXPECT_EQ(tpl::CauseOf(out.Send(message)), tpl::Cause::kClosed);
  EXPECT_EQ(tpl::CauseOf(in.Receive().status()), tpl::Cause::kPeerLost);
}

}  // namespace
}  // namespace frozen_v1
