#include "tensorpipe_like/tensor_view.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tensorpipe_like {

size_t TensorView::byte_size() const {
  return ByteSize(dtype, shape).value_or(0);
}

absl::StatusOr<size_t> ByteSize(DType dtype, absl::Span<const int64_t> shape) {
  const auto refuse = [&](const char* reason) {
    return absl::InvalidArgumentError(
        absl::StrCat(DescribeShape(dtype, shape), reason));
  };
  int64_t bits = int64_t{dtype.bits} * dtype.lanes;
  if (bits == 0) return refuse(" has a dtype with no bits or no lanes");
  if (shape.size() > kMaxRank) return refuse(" has a rank over 16");
  bool overflows = false;
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size < 0) return refuse(" has a negative size");
    is_empty |= size == 0;
    overflows |= __builtin_mul_overflow(bits, size, &bits);
  }
  if (is_empty) return 0;
  if (overflows) return refuse(" is too large: its size overflows");
  return (static_cast<size_t>(bits) + 7) / 8;
}

std::string DescribeShape(DType dtype, absl::Span<const int64_t> shape) {
  return absl::StrCat(dtype.ToString(), "[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace tensorpipe_like
