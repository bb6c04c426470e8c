#include "tensorpipe_like/dlpack.h"

#include <array>
#include <optional>
#include <string>

#include "tests/support/or_die.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {
namespace {

class DLPack : public testing::Test {
 protected:
  DLTensor Matrix() {
    return {data_.data(),  {kDLCPU, 0}, 2, {kDLBfloat, 16, 2},
            shape_.data(), nullptr,     0};
  }

  std::string DeviceOf(DLDeviceType type, int id) {
    DLTensor tensor = Matrix();
    tensor.device = {type, id};
    const absl::StatusOr<TensorView> view = FromDLPack(tensor);
    return view.ok() ? view->device.ToString()
                     : absl::StatusCodeToString(view.status().code());
  }

  std::array<float, 8> data_ = {};
  std::array<int64_t, 2> shape_ = {2, 3};
};

TEST_F(DLPack, AViewKeepsItsOwnShapeAndStrides) {
  std::array<int64_t, 2> strides = {-1, 2};
  DLTensor tensor = Matrix();
  EXPECT_TRUE(OrDie(FromDLPack(tensor)).strides.empty());
  tensor.strides = strides.data();
  tensor.byte_offset = 8;
  const TensorView view = OrDie(FromDLPack(tensor, /*stream=*/this));
  shape_ = strides = {};
  EXPECT_EQ(view.data, &data_[2]);
  EXPECT_EQ(view.dtype.ToString(), "bfloat16x2");
  EXPECT_EQ(view.shape, (Dims{2, 3}));
  EXPECT_EQ(view.strides, (Dims{-1, 2}));
  EXPECT_EQ(view.stream, this);
}

TEST_F(DLPack, MapsDevices) {
  EXPECT_EQ(DeviceOf(kDLCUDA, 3), "cuda:3");
  EXPECT_EQ(DeviceOf(kDLCUDAHost, 0), "cpu");
  EXPECT_EQ(DeviceOf(kDLCUDAManaged, 0), "cuda");
  EXPECT_EQ(DeviceOf(kDLROCM, 1), "rocm:1");
  EXPECT_EQ(DeviceOf(kDLROCMHost, 0), "cpu");
  EXPECT_EQ(DeviceOf(kDLCUDA, -1), "INVALID_ARGUMENT");
  EXPECT_EQ(DeviceOf(kDLOpenCL, 0), "UNIMPLEMENTED");

  const auto on = [this](const char* device) {
    return DLPackView::Of(
        TensorView::Of(data_.data(), {8}, OrDie(Device::Parse(device))));
  };
  for (const char* device : {"cpu", "cuda:2", "rocm:0", "xpu:1"}) {
    DLPackView exported = OrDie(on(device));
    EXPECT_EQ(OrDie(FromDLPack(exported.tensor())).device.ToString(), device);
  }
  EXPECT_CONTAINS(on("cuda").status(), "needs the device's index");
  EXPECT_CODE(on("abacus:0"), kUnimplemented);
}

TEST_F(DLPack, TakesScalarsAndEmptyTensors) {
  DLTensor scalar = Matrix();
  scalar.ndim = 0;
  scalar.shape = nullptr;
  EXPECT_EQ(OrDie(FromDLPack(scalar)).byte_size(), 4);

  DLPackView empty = OrDie(DLPackView::Of({.shape = {0, INT64_MAX, 4}}));
  EXPECT_EQ(OrDie(FromDLPack(empty.tensor())).shape, (Dims{0, INT64_MAX, 4}));
}

TEST_F(DLPack, RefusesBrokenTensors) {
  const auto refusal = [this](void (*spoil)(DLTensor&)) {
    DLTensor tensor = Matrix();
    spoil(tensor);
    return FromDLPack(tensor).status();
  };
  EXPECT_CONTAINS(refusal([](DLTensor& t) { t.ndim = 17; }), "rank is 17");
  EXPECT_CONTAINS(refusal([](DLTensor& t) { t.ndim = -1; }), "rank is -1");
  EXPECT_CONTAINS(refusal([](DLTensor& t) { t.shape = nullptr; }),
                  "shape is null");
  EXPECT_CONTAINS(refusal([](DLTensor& t) { t.data = nullptr; }),
                  "data is null");
  EXPECT_CONTAINS(refusal([](DLTensor& t) { t.byte_offset = UINT64_MAX; }),
                  "overflows");
  EXPECT_CONTAINS(refusal([](DLTensor& t) { t.dtype.lanes = 0; }), "no lanes");
  EXPECT_CODE(DLPackView::Of({.shape = {2, 3}, .strides = {1}}),
              kInvalidArgument);
}

TEST_F(DLPack, AnExportHasStridesAndSurvivesItsOrigin) {
  std::optional<DLPackView> first =
      OrDie(DLPackView::Of(TensorView::Of(data_.data(), {2, 1, 4})));
  DLPackView copy = *first;
  first = OrDie(DLPackView::Of({.shape = {5, 6}, .strides = {1, -5}}));
  EXPECT_EQ(first->tensor().strides[1], -5);

  const DLTensor tensor = copy.tensor();
  EXPECT_EQ(tensor.data, data_.data());
  EXPECT_EQ(tensor.dtype.code, kDLFloat);
  EXPECT_EQ(tensor.dtype.bits, 32);
  EXPECT_EQ(Dims(tensor.shape, tensor.shape + tensor.ndim), (Dims{2, 1, 4}));
  EXPECT_EQ(Dims(tensor.strides, tensor.strides + tensor.ndim),
            (Dims{4, 4, 1}));
}

}  // namespace
}  // namespace tensorpipe_like::test
