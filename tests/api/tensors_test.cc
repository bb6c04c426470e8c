// Describing tensors, and who owns and allocates their memory.
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tests/api/link.h"
#include "tests/support/sanitizers.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {
namespace {

using testing::PrintToString;

TEST(Device, ParsesWhatItPrints) {
  for (const char* text :
       {"cpu", "cuda", "cuda:0", "cuda:65535", "x", "eleven_ch_1:7"}) {
    ASSERT_OK_AND_ASSIGN(const Device device, Device::Parse(text));
    EXPECT_EQ(device.ToString(), text);
    EXPECT_EQ(PrintToString(device), text);
  }
  EXPECT_EQ(OrDie(Device::Parse("cpu")), Device());
  EXPECT_EQ(OrDie(Device::Parse("cuda")), Device::Cuda());
  EXPECT_EQ(OrDie(Device::Parse("cuda:1")), Device::Cuda(1));
}

TEST(Device, HasATypeAndPerhapsAnIndex) {
  const Device other = OrDie(Device::Parse("cudax:3"));
  EXPECT_EQ(other.type(), "cudax");
  EXPECT_EQ(other.index(), 3);
  EXPECT_FALSE(other.is_cpu() || other.is_cuda());
  EXPECT_FALSE(Device::Cuda().index().has_value());
  EXPECT_NE(Device::Cuda(), Device::Cuda(0));
  EXPECT_EQ(Device::Cuda().WithIndex(2), Device::Cuda(2));
  EXPECT_EQ(Device::Cpu().WithIndex(2), Device::Cpu());
}

TEST(Device, SaysWhyTextIsNotOne) {
  const std::vector<std::pair<std::string, std::string>> reasons = {
      {"", "empty"},
      {"cuda:-1", "negative"},
      {"cuda:1x", "not a decimal number"},
      {"cuda:+1", "not a decimal number"},
      {"cuda: 1", "not a decimal number"},
      {"cuda:0:1", "not a decimal number"},
      {"cuda:", "missing"},
      {"cuda:01", "leading zero"},
      {"cuda:65536", "too large"},
      {"cuda:99999999999999999999999", "too large"},
      {"cpu:0", "no index"},
      {"CUDA", "lower-case"},
      {" cpu", "lower-case"},
      {":0", "lower-case"},
      {"9cuda", "lower-case"},
      {std::string("cpu\0", 4), "lower-case"},
      {"twelve_chars", "longer than 11"},
  };
  for (const auto& [text, reason] : reasons) {
    const absl::Status status = Device::Parse(text).status();
    EXPECT_CODE(status, kInvalidArgument) << text;
    EXPECT_CONTAINS(status, reason);
  }
  EXPECT_CONTAINS(Device::Parse("cuda:1x").status(), "\"cuda:1x\"");
}

TEST(DType, PrintsAndComesFromCppTypes) {
  const std::vector<std::pair<DType, std::string>> names = {
      {DTypeOf<bool>(), "bool"},
      {DTypeOf<char>(), "uint8"},
      {DTypeOf<std::byte>(), "uint8"},
      {DTypeOf<int8_t>(), "int8"},
      {DTypeOf<const uint16_t>(), "uint16"},
      {DTypeOf<int64_t>(), "int64"},
      {DTypeOf<float>(), "float32"},
      {DTypeOf<double>(), "float64"},
      {kBFloat16, "bfloat16"},
      {kComplex128, "complex128"},
      {kFloat8E4M3Fn, "float8_e4m3fn"},
      {{DType::Code::kInt, 8, 4}, "int8x4"},
      {{static_cast<DType::Code>(200), 24}, "code200_24"},
  };
  for (const auto& [dtype, name] : names) EXPECT_EQ(PrintToString(dtype), name);
}

constexpr int64_t kMaxSize = std::numeric_limits<int64_t>::max();

TEST(ByteSize, CountsPackedElements) {
  EXPECT_EQ(OrDie(ByteSize(kFloat32, {2, 3})), 24);
  EXPECT_EQ(OrDie(ByteSize(kFloat64, {})), 8);
  EXPECT_EQ(OrDie(ByteSize({DType::Code::kInt, 8, 4}, {3})), 12);
  EXPECT_EQ(OrDie(ByteSize({DType::Code::kInt, 4}, {3})), 2);
  EXPECT_EQ(OrDie(ByteSize(kUInt8, {5, int64_t{1} << 30})), 5 * kGiB);
  EXPECT_EQ(OrDie(ByteSize(kFloat32, {kMaxSize, kMaxSize, 0})), 0);
  EXPECT_EQ(ShapeToString(kFloat32, {2, 3}), "float32[2, 3]");
}

TEST(ByteSize, SaysWhyThereIsNone) {
  const std::vector<std::pair<TensorView, std::string>> reasons = {
      {{.dtype = {.bits = 0}}, "no bits"},
      {{.dtype = {.lanes = 0}}, "no lanes"},
      {{.shape = {0, -1}}, "negative"},
      {{.shape = Dims(kMaxRank + 1, 1)}, "rank"},
      {{.shape = {int64_t{1} << 32, int64_t{1} << 32}}, "overflows"},
      {{.shape = {kMaxSize}}, "overflows"},
  };
  for (const auto& [view, reason] : reasons) {
    const absl::Status status = ByteSize(view.dtype, view.shape).status();
    EXPECT_CODE(status, kInvalidArgument);
    EXPECT_CONTAINS(status, reason);
    EXPECT_EQ(view.byte_size(), 0);
  }
}

TEST(TensorView, ABadOneFailsOnlyItsOwnCall) {
  using enum absl::StatusCode;
  std::array<char, 64> bytes = {};
  void* const data = bytes.data();
  const std::vector<std::pair<TensorView, absl::StatusCode>> bad_views = {
      {{.data = nullptr, .shape = {4}}, kInvalidArgument},
      {{.data = nullptr, .shape = {}}, kInvalidArgument},
      {{.data = data, .dtype = {.bits = 0}, .shape = {4}}, kInvalidArgument},
      {{.data = data, .shape = {-4}}, kInvalidArgument},
      {{.data = data, .shape = Dims(kMaxRank + 1, 1)}, kInvalidArgument},
      {{.data = data, .shape = {kMaxSize, 2}}, kInvalidArgument},
      {{.data = data, .shape = {2, 2}, .strides = {1}}, kInvalidArgument},
      {{.data = data, .shape = {4}, .strides = {INT64_MAX / 2}},
       kInvalidArgument},
      {{.data = data,
        .dtype = {DType::Code::kInt, 4},
        .shape = {4},
        .strides = {2}},
       kInvalidArgument},
  };
  const Link link = Connected();
  for (const auto& [view, code] : bad_views) {
    const Tensor tensor = {"culprit", view};
    for (const absl::Status& status :
         {link.client.Send({.tensors = {tensor}}),
          link.client.AsyncSend({.tensors = {tensor}}).Wait(),
          link.server.ReceiveInto({tensor}).status()}) {
      EXPECT_TRUE(HasCode(status, code));
      EXPECT_EQ(CauseOf(status), Cause::kOther);
      EXPECT_CONTAINS(status, "culprit");
    }
  }
  const absl::Status unknown_device = link.client.Send(
      {.tensors = {{.view = TensorView::Bytes(
                        data, 4, OrDie(Device::Parse("abacus")))}}});
  EXPECT_CONTAINS(unknown_device, "abacus");
  EXPECT_OK(Deliver(link.client, link.server, kSmall));
}

TEST(TensorView, AReadOnlyOneCanBeSentButIsNoTarget) {
  const Link link = Connected();
  const std::array<float, 6> source = {1, 2, 3, 4, 5, 6};
  const TensorView read_only = TensorView::Of(source.data(), {2, 3});
  ASSERT_OK(link.client.Send({.tensors = {{"w", read_only}}}));
  EXPECT_CODE(link.server.ReceiveInto({{"w", read_only}}), kInvalidArgument);

  std::array<float, 6> target = {};
  TensorView view = TensorView::Of(target.data(), {2, 3});
  view.strides = {3, 1};  // Row-major, spelled out.
  ASSERT_OK(link.server.ReceiveInto({{"w", view}}));
  EXPECT_EQ(target, source);
}

TEST(Owner, IsHeldUntilTheOperationCompletes) {
  const Link link = Connected();
  Message message = PatternMessage(kLarge);
  message.metadata = "copied at once";
  const std::weak_ptr<void> source = message.tensors[0].owner;
  const Operation send = link.client.AsyncSend(message);
  message = {};
  EXPECT_FALSE(source.expired());

  ASSERT_OK_AND_ASSIGN(const IncomingMessage incoming,
                       link.server.ReceiveDescriptor());
  EXPECT_EQ(incoming.descriptor().metadata, "copied at once");
  ASSERT_OK(incoming.Receive());
  EXPECT_OK(send.Wait());
  EXPECT_TRUE(source.expired());

  message = PatternMessage(kLarge);
  const std::weak_ptr<void> target = message.tensors[0].owner;
  const Operation receive = link.server.AsyncReceiveInto(message.tensors);
  message = {};
  EXPECT_FALSE(target.expired());
  receive.Cancel();
  EXPECT_CODE(receive.Wait(), kCancelled);
  EXPECT_TRUE(target.expired());
}

TEST(Owner, MayCallTheLibraryAsItGoes) {
  const Link link = Connected();
  Message message = PatternMessage(kLarge);
  message.tensors.push_back(
      {.owner = std::shared_ptr<void>(nullptr, [&link](void*) {
         link.client.AsyncSend({.metadata = "released"});
       })});
  link.client.AsyncSend(std::exchange(message, {}));
  ASSERT_OK(link.server.Receive());
  EXPECT_EQ(OrDie(link.server.Receive()).metadata, "released");
}

TEST(Owner, AReceivedMessageCanBeSentOnAndOutlivesItsContext) {
  for (const size_t size : {kSmall, kLarge}) {
    Message echo;
    {
      const Link link = Connected();
      link.client.AsyncSend(PatternMessage(size));
      link.server.AsyncSend(OrDie(link.server.Receive()));
      ASSERT_OK_AND_ASSIGN(echo, link.client.Receive());
    }
    EXPECT_OK(CheckPattern(echo.tensors.at(0).view.data, size, 0));
  }
}

bool IsAligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % 64 == 0;
}

TEST(Allocate, GivesAlignedMemoryOrAnError) {
  for (const size_t size : {size_t{1}, kSmall, kLarge}) {
    const auto memory = OrDie(NewContext().Allocate(Device::Cpu(), size));
    EXPECT_TRUE(IsAligned(memory.get()));
    FillPattern(memory.get(), size, 0);  // The context is gone by now.
  }
  const Context context = NewContext();
  // The sanitizers end a process that asks for so much.
  if (!kAddressSanitizer && !kThreadSanitizer) {
    EXPECT_CODE(
        context.Allocate(Device::Cpu(), std::numeric_limits<size_t>::max()),
        kResourceExhausted);
  }
  EXPECT_CONTAINS(context.Allocate(OrDie(Device::Parse("abacus")), 1).status(),
                  "abacus");
}

TEST(Allocate, ReceiveAlignsEveryTensorOfAHundredThousand) {
  constexpr size_t kCount = 100'000;
  constexpr size_t kEach = 3;
  const Link link = Connected();
  const std::string bytes = PatternString(kCount * kEach, 0);
  Message message;
  for (size_t i = 0; i < kCount; ++i) {
    message.tensors.push_back(
        {.view = TensorView::Bytes(&bytes[i * kEach], kEach)});
  }
  const Operation send = link.client.AsyncSend(message);
  message = OrDie(link.server.Receive());
  EXPECT_OK(send.Wait());
  ASSERT_EQ(message.tensors.size(), kCount);
  for (size_t i = 0; i < kCount; ++i) {
    const void* data = message.tensors[i].view.data;
    ASSERT_TRUE(IsAligned(data));
    ASSERT_OK(CheckPattern(data, kEach, 0, i * kEach));
  }
}

TEST(Allocator, GivesTheMemoryOfTensorsThatAreNotEmpty) {
  const Link link = Connected();
  for (const size_t size : {kSmall, kLarge}) {
    Message sent = PatternMessage(size);
    sent.tensors[0].name = "full";
    sent.tensors.push_back({.name = "empty"});
    link.client.AsyncSend(sent);

    std::vector<std::shared_ptr<void>> given;
    const auto allocator = [&](const AllocationRequest& request) {
      EXPECT_EQ(request.tensor.name, "full");
      EXPECT_EQ(request.tensor.byte_size, size);
      EXPECT_EQ(request.device, Device::Cpu());
      given.push_back(
          OrDie(link.server_context.Allocate(request.device, size)));
      return given.back();
    };
    ASSERT_OK_AND_ASSIGN(const Message message,
                         link.server.Receive({.allocator = allocator}));
    ASSERT_EQ(given.size(), 1);
    EXPECT_EQ(message.tensors.at(0).view.data, given[0].get());
    EXPECT_EQ(message.tensors.at(0).owner, given[0]);
    EXPECT_OK(CheckPattern(given[0].get(), size, 0));
  }
}

TEST(Allocator, AnErrorLeavesTheMessageForTheNextReceive) {
  using Memory = absl::StatusOr<std::shared_ptr<void>>;
  const Link link = Connected();
  const auto receive_with = [&](Memory (*allocate)()) {
    return link.server
        .Receive({.allocator = [=](auto&&...) { return allocate(); }})
        .status();
  };
  for (const size_t size : {kSmall, kLarge}) {
    const Operation send = link.client.AsyncSend(PatternMessage(size));
    const absl::Status refused = receive_with(
        []() -> Memory { return absl::ResourceExhaustedError("pool is dry"); });
    EXPECT_CODE(refused, kResourceExhausted);
    EXPECT_CONTAINS(refused, "pool is dry");
    EXPECT_EQ(CauseOf(refused), Cause::kOther);
    EXPECT_CONTAINS(receive_with([]() -> Memory {
                      throw std::runtime_error("pool burst");
                    }),
                    "pool burst");
    EXPECT_FALSE(
        receive_with([]() -> Memory { return std::shared_ptr<void>(); }).ok());
    EXPECT_OK(ReceivePattern(link.server, size));
    EXPECT_OK(send.Wait());
  }
}

TEST(TargetDevice, GuidesOnlyAReceiveThatNamesNoDevice) {
  const Link link = Connected();
  const Device abacus = OrDie(Device::Parse("abacus:2"));
  Message message = PatternMessage(kSmall);
  message.tensors[0].target_device = abacus;
  for (int i = 0; i < 3; ++i) ASSERT_OK(link.client.Send(message));

  EXPECT_CONTAINS(link.server.Receive().status(), "abacus");
  ASSERT_OK_AND_ASSIGN(message, link.server.Receive({.device = Device::Cpu()}));
  EXPECT_EQ(message.tensors.at(0).view.device, Device::Cpu());
  EXPECT_OK(CheckPattern(message.tensors.at(0).view.data, kSmall, 0));
  EXPECT_OK(ReceivePattern(link.server, kSmall));
  ASSERT_OK_AND_ASSIGN(const IncomingMessage incoming,
                       link.server.ReceiveDescriptor());
  EXPECT_EQ(incoming.descriptor().tensors.at(0).target_device, abacus);
}

TEST(TargetDevice, PutsEachTensorOnItsOwnCudaOrNot) {
  SKIP_WITHOUT_CUDA();
  const Link link = Connected();
  const TestMemory gpu(link.server_context, Device::Cuda(0));
  for (const size_t size : {kSmall, kLarge}) {
    Message message = PatternMessage(size);
    message.tensors.push_back(message.tensors[0]);
    message.tensors[0].target_device = Device::Cuda();
    link.client.AsyncSend(message);
    ASSERT_OK_AND_ASSIGN(message, link.server.Receive());
    EXPECT_EQ(message.tensors.at(0).view.device, Device::Cuda(0));
    EXPECT_OK(gpu.Holds(message.tensors.at(0).view, 0));
    ASSERT_EQ(message.tensors.at(1).view.device, Device::Cpu());
    EXPECT_OK(CheckPattern(message.tensors[1].view.data, size, 0));
  }
}

}  // namespace
}  // namespace tensorpipe_like::test
