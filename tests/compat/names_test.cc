// What source code relies on: declarations, initialisers and small value types.

// PyTorch declares these before it includes anything.
// NOLINTBEGIN(bugprone-forward-declaration-namespace)
namespace tensorpipe {
class Allocation;
class Context;
class Descriptor;
class Error;
class Listener;
class Message;
class Pipe;
namespace transport {
class Context;
}  // namespace transport
namespace channel {
class Context;
}  // namespace channel
}  // namespace tensorpipe
// NOLINTEND(bugprone-forward-declaration-namespace)

#include <tensorpipe/channel/context.h>
#include <tensorpipe/common/cpu_buffer.h>
#include <tensorpipe/core/context.h>
#include <tensorpipe/core/listener.h>
#include <tensorpipe/core/pipe.h>
#include <tensorpipe/tensorpipe.h>
#include <tensorpipe/transport/context.h>

#include <cerrno>
#include <type_traits>
#include <unordered_set>

#include "tests/compat/harness.h"

#if !TENSORPIPE_HAS_SHM_TRANSPORT || !TENSORPIPE_HAS_IBV_TRANSPORT || \
    !TENSORPIPE_HAS_CMA_CHANNEL
#error "A back end's macro is missing."
#endif

namespace compat_test {
namespace {

template <typename... Types>
constexpr bool kAllCopyable = (std::is_copy_assignable_v<Types> && ...) &&
                              (std::is_copy_constructible_v<Types> && ...);

static_assert(kAllCopyable<tp::Message, tp::Descriptor, tp::Allocation,
                           tp::Buffer, tp::Device, tp::Error>);
static_assert(std::is_convertible_v<tp::Error, bool>);
static_assert(std::is_same_v<tp::Pipe::write_callback_fn,
                             std::function<void(const tp::Error&)>>);
static_assert(std::is_same_v<tp::Pipe::read_callback_fn,
                             std::function<void(const tp::Error&)>>);
static_assert(
    std::is_same_v<tp::Pipe::read_descriptor_callback_fn,
                   std::function<void(const tp::Error&, tp::Descriptor)>>);
static_assert(
    std::is_same_v<
        tp::Listener::accept_callback_fn,
        std::function<void(const tp::Error&, std::shared_ptr<tp::Pipe>)>>);

TEST(Names, AggregatesTakeTheirFieldsInOrder) {
  char data = 0;
  const tp::Message::Payload payload = {&data, 1, "p"};
  EXPECT_EQ(payload.data, &data);
  EXPECT_EQ(payload.length, 1U);
  EXPECT_EQ(payload.metadata, "p");

  const tp::Message::Tensor tensor = {tp::CpuBuffer{&data}, 2, Cpu(), "t"};
  EXPECT_EQ(tensor.buffer.unwrap<tp::CpuBuffer>().ptr, &data);
  EXPECT_EQ(tensor.length, 2U);
  EXPECT_TRUE(tensor.targetDevice.value() == Cpu());
  EXPECT_EQ(tensor.metadata, "t");

  const tp::Descriptor::Payload seen_payload = {3, "p"};
  const tp::Descriptor::Tensor seen = {4, Cpu(), tp::nullopt, "t"};
  EXPECT_EQ(seen_payload.length + seen.length, 7U);
  EXPECT_TRUE(seen.sourceDevice == Cpu());
  EXPECT_FALSE(seen.targetDevice.has_value());
  EXPECT_EQ(seen_payload.metadata + seen.metadata, "pt");
}

TEST(Names, AggregatesTakeDesignatedInitialisers) {
  char data = 0;
  const auto tensor = __extension__ tp::Message::Tensor{
      .buffer = tp::CpuBuffer{.ptr = &data},
      .length = 1,
      .targetDevice = tp::Device{tp::kCudaDeviceType, 1},
      .metadata = "t"};
  const auto room =
      __extension__ tp::Allocation::Tensor{.buffer = tensor.buffer};
  const auto payload = __extension__ tp::Allocation::Payload{.data = &data};
  EXPECT_EQ(tensor.targetDevice->toString(), "cuda:1");
  EXPECT_EQ(room.buffer.unwrap<tp::CpuBuffer>().ptr, payload.data);
}

TEST(Names, TheNamespaceCanBeUsedWhole) {
  using namespace tensorpipe;  // NOLINT(google-build-using-namespace)
  const optional<Device> none = nullopt;
  const Message message;
  EXPECT_FALSE(none.has_value());
  EXPECT_TRUE(message.tensors.empty());
}

TEST(Names, BufferStartsOnTheCpu) {
  tp::Buffer buffer;
  EXPECT_TRUE(buffer.device() == Cpu());
  EXPECT_EQ(buffer.unwrap<tp::CpuBuffer>().ptr, nullptr);
  char data = 0;
  buffer.unwrap<tp::CpuBuffer>().ptr = &data;
  const tp::Buffer copy = buffer;
  buffer = tp::CpuBuffer{};
  EXPECT_EQ(copy.unwrap<tp::CpuBuffer>().ptr, &data);
}

TEST(Names, DevicesCompareAndHash) {
  const tp::Device gpu(tp::kCudaDeviceType, 1);
  const std::unordered_set<tp::Device> devices = {
      Cpu(), gpu, {"cuda", 1}, {"cuda", 0}};
  EXPECT_EQ(devices.size(), 3U);
  const std::unordered_set<std::pair<tp::Device, tp::Device>> pairs = {
      {Cpu(), gpu}, {gpu, Cpu()}, {Cpu(), gpu}};
  EXPECT_EQ(pairs.size(), 2U);
  EXPECT_EQ(Cpu().toString(), "cpu:0");
}

TEST(Names, ErrorKnowsItsType) {
  EXPECT_FALSE(tp::Error());
  EXPECT_FALSE(tp::Error::kSuccess.isOfType<tp::BaseError>());
  const tp::Error error(std::make_shared<tp::SystemError>("open", ENOENT),
                        "here.cc", 7);
  EXPECT_TRUE(error);
  EXPECT_TRUE(error.isOfType<tp::BaseError>());
  EXPECT_FALSE(error.isOfType<tp::EOFError>());
  EXPECT_EQ(error.castToType<tp::SystemError>()->errorCode(), ENOENT);
  EXPECT_NE(error.what().find("open"), std::string::npos);
  EXPECT_NE(error.what().find("here.cc:7"), std::string::npos);
}

TEST(Names, EveryErrorHasWords) {
  namespace transport = tp::transport;
  for (const std::string& words :
       {tp::PipeClosedError().what(), tp::ListenerClosedError().what(),
        tp::ContextClosedError().what(), tp::LogicError("why").what(),
        tp::EOFError().what(), tp::ShortReadError(2, 1).what(),
        tp::ShortWriteError(2, 1).what(),
        transport::ContextClosedError().what(),
        transport::ContextNotViableError().what(),
        transport::ListenerClosedError().what(),
        transport::ConnectionClosedError().what(),
        transport::uv::UVError(-EPIPE).what(),
        transport::uv::NoAddrFoundError().what(),
        transport::ibv::IbvError("why").what(),
        transport::ibv::GetaddrinfoError(-2).what(),
        transport::ibv::NoAddrFoundError().what(),
        tp::channel::ContextClosedError().what(),
        tp::channel::ContextNotViableError().what(),
        tp::channel::ChannelClosedError().what()}) {
    EXPECT_FALSE(words.empty());
  }
}

}  // namespace
}  // namespace compat_test
