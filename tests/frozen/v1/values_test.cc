// Written against release 1.0, and never edited.
//
// Devices, dtypes, views, errors, text and the version.
#include <cerrno>
#include <set>
#include <string>

#include "tensorpipe_like/dlpack.h"
#include "tensorpipe_like/status_macros.h"
#include "tests/frozen/v1/common.h"

#if TPL_VERSION_MAJOR < 1
#error "The sample needs release 1.0 or later."
#endif

namespace frozen_v1 {
namespace {

TEST(Values, Version) {
  std::ostringstream version;
  version << TPL_VERSION_MAJOR << '.' << TPL_VERSION_MINOR << '.'
          << TPL_VERSION_PATCH;
  EXPECT_EQ(version.str(), TPL_VERSION_STRING);
}

TEST(Values, Devices) {
  static_assert(tpl::Device().is_cpu() && tpl::Device() == tpl::Device::Cpu());
  static_assert(tpl::Device::Cuda().is_cuda() && !tpl::Device::Cuda().index());
  static_assert(tpl::Device::Cuda().WithIndex(3) == tpl::Device::Cuda(3));
  const tpl::Device device = Must(tpl::Device::Parse("npu:2"));
  EXPECT_EQ(device.type(), "npu");
  EXPECT_EQ(device.index(), 2);
  EXPECT_EQ(device.ToString(), "npu:2");
  EXPECT_EQ(Printed(device), "npu:2");
  EXPECT_EQ(tpl::Device::Parse("cpu:0").status().code(),
            StatusCode::kInvalidArgument);
}

TEST(Values, DTypes) {
  using Code = tpl::DType::Code;
  int dlpack_code = 0;
  for (const Code code :
       {Code::kInt, Code::kUInt, Code::kFloat, Code::kOpaqueHandle,
        Code::kBFloat, Code::kComplex, Code::kBool, Code::kFloat8E3M4,
        Code::kFloat8E4M3, Code::kFloat8E4M3B11Fnuz, Code::kFloat8E4M3Fn,
        Code::kFloat8E4M3Fnuz, Code::kFloat8E5M2, Code::kFloat8E5M2Fnuz,
        Code::kFloat8E8M0Fnu, Code::kFloat6E2M3Fn, Code::kFloat6E3M2Fn,
        Code::kFloat4E2M1Fn}) {
    EXPECT_EQ(static_cast<int>(code), dlpack_code++);
  }
  std::string names;
  for (const tpl::DType dtype :
       {tpl::kBool, tpl::kInt8, tpl::kInt16, tpl::kInt32, tpl::kInt64,
        tpl::kUInt8, tpl::kUInt16, tpl::kUInt32, tpl::kUInt64,
        tpl::kFloat8E4M3Fn, tpl::kFloat8E5M2, tpl::kBFloat16, tpl::kFloat16,
        tpl::kFloat32, tpl::kFloat64, tpl::kComplex64, tpl::kComplex128}) {
    names += dtype.ToString() + " ";
  }
  EXPECT_EQ(names,
            "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
            "float8_e4m3fn float8_e5m2 bfloat16 float16 float32 float64 "
            "complex64 complex128 ");
  EXPECT_EQ(Printed(tpl::DType{.code = Code::kInt, .bits = 8, .lanes = 4}),
            "int8x4");
  static_assert(tpl::DTypeOf<const double>() == tpl::kFloat64);
  static_assert(tpl::DTypeOf<char>() == tpl::kUInt8);
}

TEST(Values, Views) {
  float data[6] = {};
  const tpl::Stream stream = &data;
  const tpl::TensorView columns = {.data = data,
                                   .dtype = tpl::kFloat32,
                                   .shape = {3, 2},
                                   .strides = {1, 3},
                                   .device = tpl::Device::Cpu(),
                                   .stream = nullptr,
                                   .read_only = true};
  EXPECT_EQ(columns.byte_size(), sizeof data);
  EXPECT_EQ(tpl::ShapeToString(columns.dtype, columns.shape), "float32[3, 2]");

  const auto on_gpu =
      tpl::TensorView::Of(data, {2, 3}, tpl::Device::Cuda(), stream);
  EXPECT_EQ(on_gpu.dtype, tpl::kFloat32);
  EXPECT_EQ(on_gpu.stream, stream);
  EXPECT_TRUE(on_gpu.device.is_cuda() && on_gpu.strides.empty());
  EXPECT_FALSE(tpl::TensorView::Bytes(data, 24).read_only);
  EXPECT_TRUE(tpl::TensorView::Bytes("text", 4).read_only);
  EXPECT_EQ(tpl::TensorView::Bytes(data, 24, {}, stream).shape, tpl::Dims{24});
  EXPECT_EQ(tpl::TensorView::Bytes("text", 4, {}, stream).dtype, tpl::kUInt8);

  static_assert(tpl::kMaxRank >= 16);
  EXPECT_EQ(Must(tpl::ByteSize(tpl::kInt16, tpl::Dims(tpl::kMaxRank, 1))), 2U);
  EXPECT_FALSE(
      tpl::ByteSize(tpl::kInt16, tpl::Dims(tpl::kMaxRank + 1, 1)).ok());
}

TEST(Values, DLPack) {
  float data[6] = {};
  tpl::DLPackView holder =
      Must(tpl::DLPackView::Of(tpl::TensorView::Of(data, {2, 3})));
  const DLTensor tensor = holder.tensor();
  EXPECT_EQ(tensor.device.device_type, kDLCPU);
  EXPECT_EQ(tensor.strides[0], 3);
  const tpl::TensorView view = Must(tpl::FromDLPack(tensor));
  EXPECT_EQ(view.data, data);
  EXPECT_EQ(view.dtype, tpl::kFloat32);
  EXPECT_EQ(view.shape, (tpl::Dims{2, 3}));
  EXPECT_EQ(Must(tpl::FromDLPack(tensor, &holder)).stream, &holder);
}

TEST(Values, Errors) {
  using tpl::Cause;
  std::set<std::string> names;
  for (const Cause cause :
       {Cause::kOther, Cause::kClosed, Cause::kPeerClosed, Cause::kPeerLost,
        Cause::kPeerSilent, Cause::kPeerFaulty, Cause::kOutOfMemory,
        Cause::kMismatch, Cause::kWithdrawn, Cause::kDropped, Cause::kNoPath,
        Cause::kOverLimit}) {
    const absl::Status error = tpl::Annotate(
        tpl::MakeError(StatusCode::kAborted, cause, "why"), "what");
    EXPECT_EQ(error.code(), StatusCode::kAborted);
    EXPECT_EQ(tpl::CauseOf(error), cause);
    EXPECT_EQ(tpl::MessageOf(error), "what: why");
    EXPECT_TRUE(names.insert(tpl::ToString(cause)).second);
  }
  EXPECT_STREQ(tpl::ToString(Cause::kPeerLost), "peer_lost");
  EXPECT_EQ(tpl::ErrnoError(EACCES, "open").code(),
            StatusCode::kPermissionDenied);
}

absl::StatusOr<int> IndexOf(const absl::Status& before, std::string_view text) {
  TPL_RETURN_IF_ERROR(before);
  TPL_ASSIGN_OR_RETURN(const tpl::Device device, tpl::Device::Parse(text));
  return device.index().value_or(-1);
}

TEST(Values, StatusMacros) {
  EXPECT_EQ(Must(IndexOf({}, "cuda:5")), 5);
  EXPECT_EQ(IndexOf(absl::AbortedError(""), "cpu").status().code(),
            StatusCode::kAborted);
  EXPECT_EQ(IndexOf({}, "?").status().code(), StatusCode::kInvalidArgument);
}

TEST(Values, Text) {
  EXPECT_EQ(tpl::Printable("a\x01"), "a\\x01");
  EXPECT_EQ(tpl::Quote("name"), "\"name\"");
  using tpl::Awaited;
  std::set<std::string> words;
  for (const Awaited awaited :
       {Awaited::kStream, Awaited::kCredit, Awaited::kReceive,
        Awaited::kMessage, Awaited::kAllocation, Awaited::kChannel,
        Awaited::kData, Awaited::kCommit}) {
    EXPECT_TRUE(words.insert(tpl::ToString(awaited)).second);
  }
}

}  // namespace
}  // namespace frozen_v1
