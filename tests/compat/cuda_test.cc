// CUDA tensors through TensorPipe's API.
#include <tensorpipe/tensorpipe_cuda.h>

#include <stdexcept>

#include "tensorpipe_like/tensorpipe_like.h"
#include "tests/compat/harness.h"
#include "tests/cuda/user_side.h"
#include "tests/support/test_buffer.h"
#include "tests/support/variable.h"

#if !TENSORPIPE_HAS_CUDA_IPC_CHANNEL || !TENSORPIPE_HAS_CUDA_GDR_CHANNEL
#error "A back end's macro is missing."
#endif

namespace compat_test {
namespace {

using tensorpipe_like::test::Gpu;
using tensorpipe_like::test::GpuBuffer;
using tensorpipe_like::test::GpuCount;
using tensorpipe_like::test::GpuStream;
using tensorpipe_like::test::Stall;

constexpr size_t kSmall = 100;
constexpr size_t kLarge = 300'003;

tp::Device Cuda(int index) { return {tp::kCudaDeviceType, index}; }

tp::Buffer BufferOf(const GpuBuffer& memory, const GpuStream& stream) {
  return tp::CudaBuffer{.ptr = memory.memory().get(),
                        .stream = stream.handle()};
}

tp::Message OneTensor(const tp::Buffer& buffer, size_t length,
                      const tp::optional<tp::Device>& target) {
  return {.tensors = {
              {.buffer = buffer, .length = length, .targetDevice = target}}};
}

// With PyTorch's CUDA channels.
std::shared_ptr<tp::Context> NewGpuContext(const Route& route,
                                           bool with_cuda_basic = true) {
  auto context = route.NewContext();
  context->registerChannel(400, "cuda_xth", tp::channel::cuda_xth::create());
  context->registerChannel(300, "cuda_ipc", tp::channel::cuda_ipc::create());
  context->registerChannel(200, "cuda_gdr", tp::channel::cuda_gdr::create());
  if (with_cuda_basic) {
    context->registerChannel(
        1, "cuda_basic",
        tp::channel::cuda_basic::create(tp::channel::basic::create()));
  }
  return context;
}

class CudaTensors : public testing::TestWithParam<Route> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_CUDA();
    gpu_.emplace(0);
    other_gpu_.emplace(GpuCount() - 1);
    stream_.emplace(*gpu_);
    other_stream_.emplace(*other_gpu_);
  }

  static Link NewLink(bool with_cuda_basic = true) {
    return {NewGpuContext(GetParam(), with_cuda_basic),
            NewGpuContext(GetParam(), with_cuda_basic),
            {GetParam().url()},
            GetParam().transport};
  }

  // Gives the tensor's descriptor.
  static tp::Descriptor::Tensor Move(const Link& link,
                                     const tp::Message& message,
                                     const tp::Buffer& into) {
    auto written = Write(*link.client, message);
    const Described described = Await(ReadDescriptor(*link.server));
    EXPECT_TRUE(Succeeded(Await(Read(*link.server, {.tensors = {{into}}}))));
    EXPECT_TRUE(Succeeded(Await(std::move(written))));
    return described.descriptor.tensors.at(0);
  }

  std::optional<Gpu> gpu_;
  std::optional<Gpu> other_gpu_;  // The same one, if there is no other.
  std::optional<GpuStream> stream_;
  std::optional<GpuStream> other_stream_;
};

TEST_P(CudaTensors, ABufferKnowsItsDevice) {
  const GpuBuffer memory(*other_gpu_, kSmall, 1);
  const tp::Buffer buffer = BufferOf(memory, *other_stream_);
  EXPECT_TRUE(buffer.device() == Cuda(other_gpu_->ordinal()));
  EXPECT_EQ(buffer.unwrap<tp::CudaBuffer>().stream, other_stream_->handle());
  EXPECT_THROW(buffer.unwrap<tp::CpuBuffer>(), std::runtime_error);
  char on_host = 0;
  EXPECT_THROW(tp::Buffer(tp::CudaBuffer{&on_host}).device(),
               std::runtime_error);

  const auto ipc = tp::channel::cuda_ipc::create();
  EXPECT_TRUE(ipc->isViable());
  EXPECT_EQ(std::ssize(ipc->deviceDescriptors()), GpuCount());
}

TEST_P(CudaTensors, GoToTheTargetOrWhereTheReceiverChooses) {
  const Link link = NewLink();
  const tp::optional<tp::Device> other = Cuda(other_gpu_->ordinal());
  for (const size_t size : {kSmall, kLarge}) {
    for (const auto& target : {other, tp::optional<tp::Device>()}) {
      const GpuBuffer from(*gpu_, size, 1);
      const GpuBuffer to(*other_gpu_, size, 2);
      const tp::Descriptor::Tensor seen =
          Move(link, OneTensor(BufferOf(from, *stream_), size, target),
               BufferOf(to, *other_stream_));
      EXPECT_TRUE(seen.sourceDevice == Cuda(0));
      EXPECT_TRUE(seen.targetDevice == target);
      EXPECT_EQ(to.Holds(1), absl::OkStatus());
    }
  }
}

TEST_P(CudaTensors, CrossByCudaGdrAlone) {
  if (GetParam().transport != "uv") GTEST_SKIP() << "UCX needs a network.";
  if (!tensorpipe_like::test::kHaveUcx) GTEST_SKIP() << "UCX is left out.";
  const tensorpipe_like::test::UcxOverLoopback ucx{};
  const auto make = [] {
    auto context = GetParam().NewContext();
    context->registerChannel(200, "gdr", tp::channel::cuda_gdr::create());
    return context;
  };
  const Link link(make(), make(), {GetParam().url()}, GetParam().transport);
  const GpuBuffer from(*gpu_, kLarge, 1);
  const GpuBuffer to(*other_gpu_, kLarge, 2);
  Move(link, OneTensor(BufferOf(from, *stream_), kLarge, {}),
       BufferOf(to, *other_stream_));
  EXPECT_EQ(to.Holds(1), absl::OkStatus());
  EXPECT_TRUE(HasThreadCalled("tpl-ucx"));
}

// A native receiver can tell which channel was used.
TEST_P(CudaTensors, TakeTheRegisteredChannelWithTheHighestPriority) {
  namespace tpl = tensorpipe_like;
  if (GetParam().transport != "shm") GTEST_SKIP() << "TCP has one channel.";
  const auto channel_with = [&](int64_t xth_priority, int64_t ipc_priority) {
    const auto context = GetParam().NewContext();
    context->registerChannel(xth_priority, "cuda_xth",
                             tp::channel::cuda_xth::create());
    context->registerChannel(ipc_priority, "cuda_ipc",
                             tp::channel::cuda_ipc::create());
    context->registerChannel(
        100, "cuda_basic",
        tp::channel::cuda_basic::create(tp::channel::basic::create()));
    const auto listener = context->listen({"shm://"});
    const tpl::Context native = tpl::Context::Create().value();
    const tpl::Pipe receiver = native.Connect(listener->url("shm")).value();
    const auto sender = Await(Accept(*listener)).pipe;
    const GpuBuffer from(*gpu_, kLarge, 1);
    auto written =
        Write(*sender, OneTensor(BufferOf(from, *stream_), kLarge, Cuda(0)));
    EXPECT_TRUE(receiver.Receive({.device = tpl::Device::Cuda(0)}).ok());
    EXPECT_TRUE(Succeeded(Await(std::move(written))));
    std::string used;
    const tpl::PipeInfo info = receiver.Describe();
    for (const tpl::ChannelInfo& channel : info.received.channels) {
      if (channel.bytes > 0) used += channel.name;
    }
    return used;
  };
  EXPECT_EQ(channel_with(400, 300), "cuda_xth");
  EXPECT_EQ(channel_with(300, 400), "cuda_ipc");
  EXPECT_EQ(channel_with(40, 30), "cuda_staged");
}

TEST_P(CudaTensors, GoToTheCpuAndBack) {
  const Link link = NewLink();
  for (const size_t size : {kSmall, kLarge}) {
    const GpuBuffer from(*gpu_, size, 1);
    std::string on_host(size, '?');
    const tp::CpuBuffer host = {on_host.data()};
    Move(link, OneTensor(BufferOf(from, *stream_), size, Cpu()), host);
    for (const auto& target :
         {tp::optional(Cuda(0)), tp::optional<tp::Device>()}) {
      const GpuBuffer to(*gpu_, size, 2);
      Move(link, OneTensor(host, size, target), BufferOf(to, *stream_));
      EXPECT_EQ(to.Holds(1), absl::OkStatus());
    }
  }
}

TEST_P(CudaTensors, AnEmptyOneMayBeNull) {
  const tp::Device other = Cuda(other_gpu_->ordinal());
  const tp::Descriptor::Tensor seen =
      Move(NewLink(), OneTensor(tp::CudaBuffer{}, 0, other), tp::CudaBuffer{});
  EXPECT_EQ(seen.sourceDevice.type, tp::kCudaDeviceType);
  EXPECT_TRUE(seen.targetDevice == other);
}

TEST_P(CudaTensors, AWriteComesAfterTheWorkOnItsStream) {
  const GpuBuffer from(*gpu_, kLarge, 1);
  const GpuBuffer to(*other_gpu_, kLarge, 2);
  const Link link = NewLink();
  Stall stall(*stream_);
  from.StartFill(3, *stream_);
  auto written =
      Write(*link.client, OneTensor(BufferOf(from, *stream_), kLarge, {}));
  ExpectDelivery(*link.server, *link.client);
  EXPECT_FALSE(IsReady(written));
  stall.Release();
  ASSERT_TRUE(Succeeded(Await(ReadDescriptor(*link.server)).error));
  EXPECT_TRUE(Succeeded(Await(
      Read(*link.server, {.tensors = {{BufferOf(to, *other_stream_)}}}))));
  EXPECT_TRUE(Succeeded(Await(std::move(written))));
  EXPECT_EQ(to.Holds(3, *other_stream_), absl::OkStatus());
}

TEST_P(CudaTensors, AReadComesAfterTheWorkOnItsStreamAndHoldsUpNoDescriptor) {
  const GpuBuffer from(*gpu_, kSmall, 1);
  const GpuBuffer to(*gpu_, kSmall, 2);
  const Link link = NewLink();
  ASSERT_TRUE(Succeeded(Await(
      Write(*link.client, OneTensor(BufferOf(from, *stream_), kSmall, {})))));
  ASSERT_TRUE(Succeeded(Await(Write(*link.client, {.metadata = "next"}))));
  ASSERT_TRUE(Succeeded(Await(ReadDescriptor(*link.server)).error));
  Stall stall(*stream_);
  to.StartFill(3, *stream_);
  auto read = Read(*link.server, {.tensors = {{BufferOf(to, *stream_)}}});
  EXPECT_EQ(Await(ReadDescriptor(*link.server)).descriptor.metadata, "next");
  auto read_next = Read(*link.server, {});
  ExpectDelivery(*link.server, *link.client);
  EXPECT_FALSE(IsReady(read) || IsReady(read_next));
  stall.Release();
  EXPECT_TRUE(Succeeded(Await(std::move(read))));
  EXPECT_TRUE(Succeeded(Await(std::move(read_next))));
  EXPECT_EQ(to.Holds(1, *stream_), absl::OkStatus());
}

TEST_P(CudaTensors, TheTargetBindsTheReceiver) {
  const GpuBuffer memory(*gpu_, kSmall, 1);
  for (const tp::Device& target : {Cpu(), Cuda(1)}) {
    const Link link = NewLink();
    Await(Write(*link.client,
                OneTensor(BufferOf(memory, *stream_), kSmall, target)));
    ASSERT_TRUE(Succeeded(Await(ReadDescriptor(*link.server)).error));
    EXPECT_THROW(
        Read(*link.server, {.tensors = {{BufferOf(memory, *stream_)}}}),
        std::runtime_error);
  }
}

TEST_P(CudaTensors, OnlyCudaBasicGoesToTheCpu) {
  const GpuBuffer memory(*gpu_, kSmall, 1);
  const Link link = NewLink(/*with_cuda_basic=*/false);
  EXPECT_THROW(
      Write(*link.client, OneTensor(BufferOf(memory, *stream_), kSmall, Cpu())),
      std::runtime_error);
}

INSTANTIATE_TEST_SUITE_P(, CudaTensors,
                         testing::Values(Route{"uv", "basic"},
                                         Route{"shm", "basic"}),
                         RouteName);

}  // namespace
}  // namespace compat_test
