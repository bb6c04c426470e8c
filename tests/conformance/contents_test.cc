// What a message can hold, and the ways to receive it.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tests/conformance/conformance.h"
#include "tests/support/pattern.h"
#include "tests/support/sanitizers.h"

namespace tensorpipe_like::test {
namespace {

TensorView Shaped(TensorView view, DType dtype, Dims shape) {
  view.dtype = dtype;
  view.shape = std::move(shape);
  return view;
}

TEST_P(Conformance, EmptyMessagesAndTensors) {
  const auto with_empty_tensors = [](const TestBuffer& bulk, Device device) {
    const TensorView null = {.device = device};
    return std::vector<Tensor>{{"null", null},
                               bulk.tensor("bulk"),
                               {"hollow", Shaped(null, kFloat32, {3, 0, 2})},
                               {"no bytes", bulk.view(0, 0)}};
  };
  Run(
      [&](End& end) {
        ASSERT_OK(end.pipe.Send({}));
        ASSERT_OK(end.pipe.Send({}));
        for (const size_t size : {size_t{0}, kLarge, size_t{0}, kLarge}) {
          const TestBuffer bulk = end.memory.New(size, 1);
          ASSERT_OK(end.pipe.Send(
              {.tensors = with_empty_tensors(bulk, end.memory.device())}));
        }
        EXPECT_OK(end.Carried(2 * kLarge, 0));
        EXPECT_EQ(end.pipe.Describe().sent.messages, 6);
      },
      [&](End& end) {
        ASSERT_OK_AND_ASSIGN(Message message, end.pipe.Receive());
        EXPECT_EQ(message.metadata, "");
        EXPECT_TRUE(message.tensors.empty());
        ASSERT_OK(end.pipe.ReceiveInto({}));
        for (const size_t size : {size_t{0}, kLarge}) {
          ASSERT_OK_AND_ASSIGN(message, end.pipe.Receive(end.OnOwnDevice()));
          ASSERT_EQ(message.tensors.size(), 4);
          EXPECT_EQ(message.tensors[0].view.shape, Dims{0});
          EXPECT_EQ(message.tensors[1].view.byte_size(), size);
          EXPECT_OK(end.memory.Holds(message.tensors[1].view, 1));
          EXPECT_EQ(message.tensors[2].view.dtype, kFloat32);
          EXPECT_EQ(message.tensors[2].view.shape, (Dims{3, 0, 2}));
        }
        for (const size_t size : {size_t{0}, kLarge}) {
          const TestBuffer bulk = end.memory.New(size);
          ASSERT_OK(end.pipe.ReceiveInto(
              with_empty_tensors(bulk, end.memory.device())));
          EXPECT_OK(bulk.Holds(1));
        }
        EXPECT_OK(end.Carried(2 * kLarge, 0));
        EXPECT_EQ(end.pipe.Describe().received.messages, 6);
      });
}

TEST_P(Conformance, ScalarsAndDtypes) {
  struct Layout {
    DType dtype;
    Dims shape;
    size_t bytes;
  };
  const std::vector<Layout> layouts = {
      {kBool, {}, 1},
      {kFloat64, {}, 8},
      {kComplex128, {}, 16},
      {kInt16, {1}, 2},
      {kBFloat16, {3, 5}, 30},
      {kFloat8E5M2, {7}, 7},
      {kFloat32, {17, 31, 33}, 69564},
      {kUInt64, Dims(kMaxRank, 1), 8},
      {{DType::Code::kInt, 8, 4}, {5}, 20},
      {{DType::Code::kFloat4E2M1Fn, 4}, {3, 3}, 5},
      {{static_cast<DType::Code>(200), 24}, {2}, 6},
  };
  size_t total = 0;
  for (const Layout& layout : layouts) total += layout.bytes;
  Run(
      {.eager_bytes = 0},
      [&](End& end) {
        std::vector<TestBuffer> buffers;
        Message message;
        for (const Layout& layout : layouts) {
          buffers.push_back(end.memory.New(layout.bytes, buffers.size()));
          message.tensors.push_back(
              {.view =
                   Shaped(buffers.back().view(), layout.dtype, layout.shape)});
        }
        ASSERT_OK(end.pipe.Send(message));
        EXPECT_OK(end.Carried(total, 0));
      },
      [&](End& end) {
        ASSERT_OK_AND_ASSIGN(const Message message,
                             end.pipe.Receive(end.OnOwnDevice()));
        ASSERT_EQ(message.tensors.size(), layouts.size());
        for (size_t i = 0; i < layouts.size(); ++i) {
          const TensorView& view = message.tensors[i].view;
          EXPECT_EQ(view.dtype, layouts[i].dtype);
          EXPECT_EQ(view.shape, layouts[i].shape);
          EXPECT_EQ(view.device, end.memory.device());
          EXPECT_FALSE(view.read_only);
          EXPECT_OK(end.memory.Holds(view, i));
        }
        EXPECT_OK(end.Carried(total, 0));
      });
}

TEST_P(Conformance, NamesAndMetadataAreAnyBytes) {
  const std::string metadata = PatternString(kMiB + 1, 10);
  const std::vector<std::string> names = {"twin", std::string("a\0\xff\n", 4),
                                          "twin", "", PatternString(70000, 11)};
  const std::vector<std::string> notes = {
      "first", "", "second", PatternString(70000, 12), {'\0'}};
  Run(
      [&](End& end) {
        std::vector<TestBuffer> buffers;
        Message message = {.metadata = metadata};
        for (size_t i = 0; i < names.size(); ++i) {
          buffers.push_back(end.memory.New(kLarge, i));
          message.tensors.push_back({names[i], buffers[i].view(), notes[i]});
        }
        ASSERT_OK(end.pipe.Send(message));
        ASSERT_OK(end.pipe.Send(message));
      },
      [&](End& end) {
        ASSERT_OK_AND_ASSIGN(const Message message,
                             end.pipe.Receive(end.OnOwnDevice()));
        EXPECT_TRUE(message.metadata == metadata);
        ASSERT_EQ(message.tensors.size(), names.size());
        for (size_t i = 0; i < names.size(); ++i) {
          EXPECT_TRUE(message.tensors[i].name == names[i]) << i;
          EXPECT_TRUE(message.tensors[i].metadata == notes[i]) << i;
          EXPECT_OK(end.memory.Holds(message.tensors[i].view, i));
        }

        // Targets come in any order, but the twins pair up in theirs.
        const std::vector<size_t> order = {4, 0, 3, 1, 2};
        std::vector<TestBuffer> buffers;
        std::vector<Tensor> targets;
        for (const size_t tensor : order) {
          buffers.push_back(end.memory.New(kLarge));
          targets.push_back(buffers.back().tensor(names[tensor]));
        }
        ASSERT_OK_AND_ASSIGN(const Receipt receipt,
                             end.pipe.ReceiveInto(targets));
        EXPECT_TRUE(receipt.metadata == metadata);
        EXPECT_EQ(receipt.tensor_metadata[order.size()], "");
        for (size_t i = 0; i < order.size(); ++i) {
          EXPECT_TRUE(receipt.tensor_metadata[i] == notes[order[i]]) << i;
          EXPECT_OK(buffers[i].Holds(order[i]));
        }
      });
}

// One side's half of a message with tensors of these sizes. Every buffer is
// misaligned, differently at the two ends, and lies between canaries.
void SendSizes(End& end, const std::vector<size_t>& sizes) {
  std::vector<TestBuffer> buffers;
  Message message;
  for (const size_t size : sizes) {
    const size_t seed = size + buffers.size();
    buffers.push_back(end.memory.New(size, seed, seed % 61));
    message.tensors.push_back(buffers.back().tensor());
  }
  ASSERT_OK(end.pipe.Send(message));
  for (size_t i = 0; i < sizes.size(); ++i) {
    EXPECT_OK(buffers[i].Holds(sizes[i] + i)) << "size " << sizes[i];
  }
}

void ReceiveSizes(End& end, const std::vector<size_t>& sizes) {
  std::vector<TestBuffer> buffers;
  std::vector<Tensor> targets;
  for (const size_t size : sizes) {
    buffers.push_back(
        end.memory.New(size, kBlankSeed, (size + buffers.size()) % 59));
    targets.push_back(buffers.back().tensor());
  }
  ASSERT_OK(end.pipe.ReceiveInto(targets));
  for (size_t i = 0; i < sizes.size(); ++i) {
    EXPECT_OK(buffers[i].Holds(sizes[i] + i)) << "size " << sizes[i];
  }
}

using MoveSizes = void (*)(End&, const std::vector<size_t>&);

TEST_P(Conformance, OnlyMessagesOverEagerBytesTakeTheChannel) {
  const auto half = [](MoveSizes move) {
    return [move](End& end) {
      move(end, {1});
      move(end, {kEagerBytes - 1});
      move(end, {kEagerBytes});
      move(end, {kEagerBytes / 2, kEagerBytes / 2});
      EXPECT_OK(end.Carried(0, 3 * kEagerBytes));
      move(end, {kEagerBytes + 1});
      move(end, {kEagerBytes / 2, kEagerBytes / 2 + 1});
      EXPECT_OK(end.Carried(2 * kEagerBytes + 2, 3 * kEagerBytes));
    };
  };
  Run(half(SendSizes), half(ReceiveSizes));
}

TEST_P(Conformance, SmallHostTensorsOfALargeMessageRideInline) {
  const auto half = [](MoveSizes move) {
    return [move](End& end) {
      const size_t rides = end.path.source.is_cpu() ? 1 : 0;
      move(end, {1, kLarge, kKiB, kKiB + 1});
      size_t total = kLarge + 2 * kKiB + 2;
      size_t inlined = rides * (kKiB + 1);
      EXPECT_OK(end.Carried(total - inlined, inlined));

      move(end, std::vector<size_t>(100, kKiB));
      total += 100 * kKiB;
      inlined += rides * kEagerBytes;
      EXPECT_OK(end.Carried(total - inlined, inlined));
    };
  };
  Run(half(SendSizes), half(ReceiveSizes));
}

TEST_P(Conformance, SizesAroundChunkBoundaries) {
  // ThreadSanitizer is slow by the byte, and more chunks show it no more races.
  constexpr size_t kLargestPower = (kThreadSanitizer ? 4 : 32) * kMiB;
  const auto half = [](MoveSizes move) {
    return [move](End& end) {
      size_t total = 0;
      for (size_t power = 4 * kKiB; power <= kLargestPower; power *= 2) {
        for (const size_t size : {power - 1, power, power + 1}) {
          move(end, {size});
          total += size;
        }
      }
      EXPECT_OK(end.Carried(total, 0));
    };
  };
  Run({.eager_bytes = 0}, half(SendSizes), half(ReceiveSizes));
}

TEST_P(Conformance, UnalignedTensorsStraddleChunks) {
  std::vector<size_t> sizes;
  for (size_t size = 1; size <= 70; ++size) sizes.push_back(size);
  for (size_t size = 71; size < 6 * kMiB; size = size * 2 + 1) {
    sizes.insert(sizes.end(), {size, 3});
  }
  Run(
      {.eager_bytes = 0}, [&](End& end) { SendSizes(end, sizes); },
      [&](End& end) { ReceiveSizes(end, sizes); });
}

// Gives what an Async call passes to its callback.
template <typename Result, typename Submit>
absl::StatusOr<Result> ByCallback(const Submit& submit) {
  absl::StatusOr<Result> result = absl::InternalError("no callback ran");
  const absl::Status status = submit([&](absl::StatusOr<Result> passed) {
                                result = std::move(passed);
                              }).Wait();
  EXPECT_EQ(status, result.status());
  return result;
}

// Receives one message of `size` bytes with pattern `seed` from `source`, which
// is a Pipe or an IncomingMessage.
enum class Way { kReceive, kAsyncReceive, kReceiveInto, kAsyncReceiveInto };
constexpr Way kWays[] = {Way::kReceive, Way::kAsyncReceive, Way::kReceiveInto,
                         Way::kAsyncReceiveInto};

template <typename Source>
void ReceiveBy(Way way, const Source& source, End& end, size_t size,
               uint64_t seed) {
  if (way == Way::kReceive || way == Way::kAsyncReceive) {
    const auto submit = [&](auto callback) {
      return source.AsyncReceive(end.OnOwnDevice(), callback);
    };
    ASSERT_OK_AND_ASSIGN(const Message message,
                         way == Way::kReceive
                             ? source.Receive(end.OnOwnDevice())
                             : ByCallback<Message>(submit));
    ASSERT_OK(end.Check(message, size, seed));
    EXPECT_NE(message.tensors[0].owner, nullptr);
    return;
  }
  const TestBuffer target = end.memory.New(size);
  const auto submit = [&](auto callback) {
    return source.AsyncReceiveInto({target.tensor()}, {}, callback);
  };
  ASSERT_OK_AND_ASSIGN(const Receipt receipt,
                       way == Way::kReceiveInto
                           ? source.ReceiveInto({target.tensor()})
                           : ByCallback<Receipt>(submit));
  EXPECT_EQ(receipt.metadata, absl::StrCat(seed));
  EXPECT_EQ(receipt.tensor_metadata[0], "");
  EXPECT_OK(target.Holds(seed));
}

void ReceiveDescriptorThen(Way way, bool blocking, End& end, size_t size,
                           uint64_t seed) {
  const auto submit = [&](auto callback) {
    return end.pipe.AsyncReceiveDescriptor({}, callback);
  };
  ASSERT_OK_AND_ASSIGN(const IncomingMessage incoming,
                       blocking ? end.pipe.ReceiveDescriptor()
                                : ByCallback<IncomingMessage>(submit));
  EXPECT_EQ(incoming.descriptor().metadata, absl::StrCat(seed));
  ASSERT_EQ(incoming.descriptor().tensors.size(), 1);
  const TensorDescriptor& tensor = incoming.descriptor().tensors[0];
  EXPECT_EQ(tensor.dtype, kUInt8);
  EXPECT_EQ(tensor.shape, Dims{static_cast<int64_t>(size)});
  EXPECT_EQ(tensor.byte_size, size);
  EXPECT_EQ(tensor.source_device, end.path.source);
  EXPECT_FALSE(tensor.target_device.has_value());
  ReceiveBy(way, incoming, end, size, seed);
  EXPECT_CODE(incoming.Receive(), kFailedPrecondition);
}

TEST_P(Conformance, TheWaysToReceiveMix) {
  constexpr size_t kMessagesOfASize = 3 * std::size(kWays);
  Run(
      [](End& end) {
        uint64_t seed = 0;
        for (const size_t size : {kSmall, kLarge}) {
          for (size_t i = 0; i < kMessagesOfASize; i += 2) {
            ASSERT_OK(end.Send(size, seed++));
            ASSERT_OK(end.pipe.AsyncSend(end.NewMessage(size, seed++)).Wait());
          }
        }
      },
      [](End& end) {
        uint64_t seed = 0;
        for (const size_t size : {kSmall, kLarge}) {
          for (const Way way : kWays) {
            ReceiveBy(way, end.pipe, end, size, seed++);
            ReceiveDescriptorThen(way, /*blocking=*/true, end, size, seed++);
            ReceiveDescriptorThen(way, /*blocking=*/false, end, size, seed++);
          }
        }
        EXPECT_OK(
            end.Carried(kMessagesOfASize * kLarge, kMessagesOfASize * kSmall));
      });
}

TEST_P(Conformance, LaterMessagesPassOneThatIsHeld) {
  Run(
      [](End& end) {
        const Operation held = end.pipe.AsyncSend(end.NewMessage(kLarge, 1));
        const Operation small = end.pipe.AsyncSend(end.NewMessage(kSmall, 2));
        const Operation large = end.pipe.AsyncSend(end.NewMessage(kLarge, 3));
        end.Barrier();
        EXPECT_FALSE(held.done() || small.done() || large.done());
        end.Barrier();
        EXPECT_OK(large.Wait());
        EXPECT_TRUE(held.done() && small.done());
        EXPECT_OK(held.Wait());
        EXPECT_OK(small.Wait());
      },
      [](End& end) {
        ASSERT_OK_AND_ASSIGN(const IncomingMessage held,
                             end.pipe.ReceiveDescriptor());
        EXPECT_OK(end.Receive(kSmall, 2));
        EXPECT_OK(end.Receive(kLarge, 3));
        end.Barrier();
        end.Barrier();
        ReceiveBy(Way::kReceiveInto, held, end, kLarge, 1);
      });
}

TEST_P(Conformance, DiscardMovesNoDataAndTheSendSucceeds) {
  Run(
      [](End& end) {
        for (const size_t size : {kSmall, kSmall, kLarge, kLarge}) {
          EXPECT_OK(end.Send(size, 1));
        }
        EXPECT_OK(end.Send(kLarge, 2));
        EXPECT_OK(end.Carried(kLarge, 2 * kSmall));
      },
      [](End& end) {
        for (int i = 0; i < 2; ++i) {
          ASSERT_OK_AND_ASSIGN(const IncomingMessage incoming,
                               end.pipe.ReceiveDescriptor());
          incoming.Discard();
          incoming.Discard();
          EXPECT_CODE(incoming.Receive(), kFailedPrecondition);
          ASSERT_OK(end.pipe.ReceiveDescriptor());  // Its destructor discards.
        }
        const TestBuffer target = end.memory.New(kLarge);
        ASSERT_OK_AND_ASSIGN(const IncomingMessage too_late,
                             end.pipe.ReceiveDescriptor());
        const Operation receive = too_late.AsyncReceiveInto({target.tensor()});
        too_late.Discard();
        EXPECT_OK(receive.Wait());
        EXPECT_OK(target.Holds(2));
      });
}

// The message is "fits", of `size` bytes, and then "bias", of uint8[8].
template <typename Source>
void MismatchThenReceive(const Source& source, End& end, size_t size) {
  const TestBuffer fits = end.memory.New(size);
  const TestBuffer bias = end.memory.New(8);
  const auto refusal = [&](std::vector<Tensor> targets) {
    targets.insert(targets.begin(), fits.tensor("fits"));
    const absl::Status status = source.ReceiveInto(targets).status();
    EXPECT_CAUSE(status, kMismatch);
    EXPECT_OK(fits.Holds(kBlankSeed));
    EXPECT_OK(bias.Holds(kBlankSeed));
    return MessageOf(status);
  };
  const std::string dtype =
      refusal({{"bias", Shaped(bias.view(), kInt8, {8})}});
  EXPECT_CONTAINS(dtype, "bias");
  EXPECT_CONTAINS(dtype, "uint8[8]");
  EXPECT_CONTAINS(dtype, " int8[8]");
  const std::string shape =
      refusal({{"bias", Shaped(bias.view(), kUInt8, {2, 4})}});
  EXPECT_CONTAINS(shape, "uint8[8]");
  EXPECT_CONTAINS(shape, "uint8[2, 4]");
  EXPECT_CONTAINS(refusal({bias.tensor("bais")}), "bias");
  refusal({bias.tensor("fits")});
  refusal({});
  refusal({bias.tensor("bias"), {"extra", bias.view(0, 0)}});

  ASSERT_OK(source.ReceiveInto({fits.tensor("fits"), bias.tensor("bias")}));
  EXPECT_OK(fits.Holds(1));
  EXPECT_OK(bias.Holds(2));
}

TEST_P(Conformance, AMismatchLeavesTheMessageAndTheTargets) {
  Run(
      [](End& end) {
        const TestBuffer bias = end.memory.New(8, 2);
        for (const size_t size : {kSmall, kSmall, kLarge, kLarge}) {
          const TestBuffer fits = end.memory.New(size, 1);
          ASSERT_OK(end.pipe.Send(
              {.tensors = {fits.tensor("fits"), bias.tensor("bias")}}));
        }
      },
      [](End& end) {
        for (const size_t size : {kSmall, kLarge}) {
          MismatchThenReceive(end.pipe, end, size);
          ASSERT_OK_AND_ASSIGN(const IncomingMessage incoming,
                               end.pipe.ReceiveDescriptor());
          MismatchThenReceive(incoming, end, size);
        }
      });
}

constexpr size_t kTiny = 24;

// Neighbours in the list lie apart in memory, so they cannot be merged.
std::vector<Tensor> Scattered(const TestBuffer& buffer, size_t count) {
  std::vector<Tensor> tensors(count);
  for (size_t i = 0; i < count; ++i) {
    tensors[i].name = absl::StrCat("t", i);
    tensors[i].view = buffer.view(i * 7919 % count * kTiny, kTiny);
  }
  return tensors;
}

void SendScattered(End& end, size_t count) {
  const TestBuffer source = end.memory.New(count * kTiny, 1);
  ASSERT_OK(end.pipe.Send({.tensors = Scattered(source, count)}));
}

void ReceiveScattered(End& end, size_t count) {
  const TestBuffer target = end.memory.New(count * kTiny);
  std::vector<Tensor> targets = Scattered(target, count);
  std::reverse(targets.begin(), targets.end());
  ASSERT_OK(end.pipe.ReceiveInto(targets));
  EXPECT_OK(target.Holds(1));
  const size_t inlined =
      end.path.source.is_cpu() ? kEagerBytes / kTiny * kTiny : 0;
  EXPECT_OK(end.Carried(count * kTiny - inlined, inlined));
}

TEST_P(Conformance, VeryManyTensors) {
  // Where each tensor is slow, the full count is left to the long run.
  const size_t count =
      GetParam().uses_cuda() || kThreadSanitizer ? 3000 : 100'000;
  Run([&](End& end) { SendScattered(end, count); },
      [&](End& end) { ReceiveScattered(end, count); });
}

TEST_P(LongConformance, AHundredThousandTensors) {
  ExtendWatchdog(4);
  Run([](End& end) { SendScattered(end, 100'000); },
      [](End& end) { ReceiveScattered(end, 100'000); });
}

TEST_P(LongConformance, OneTensorOverFourGiB) {
  if (kThreadSanitizer) GTEST_SKIP() << "the shadow memory would not fit";
  constexpr size_t kSize = 4 * kGiB + kMiB + 1;
  ExtendWatchdog(4);
  const auto half = [](MoveSizes move) {
    return [move](End& end) {
      move(end, {kSize});
      EXPECT_OK(end.Carried(kSize, 0));
    };
  };
  Run(half(SendSizes), half(ReceiveSizes));
}

}  // namespace
}  // namespace tensorpipe_like::test
