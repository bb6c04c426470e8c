// Turns a Copy into a few regular boxes, for the CPU's loops and the GPU's
// kernels alike.
#ifndef TENSORPIPE_LIKE_TENSOR_STRIDED_ITERATOR_H_
#define TENSORPIPE_LIKE_TENSOR_STRIDED_ITERATOR_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "tensorpipe_like/device_type.h"

namespace tensorpipe_like::strided {

struct BoxAxis {
  int64_t size = 1;
  int64_t to_stride = 0;  // In bytes.
  int64_t from_stride = 0;
};

// Runs that are contiguous on both sides, repeated along some axes. They may be
// copied in any order.
struct Box {
  int64_t bytes() const;

  // The widest power of two, up to 16, that divides every run's length and its
  // address on both sides.
  int AccessBytes() const;

  // The axis along which the source's runs lie closest without coinciding, or 0
  // if there is none. If it is not 0, the box is a transposition.
  int SourceAxis() const;

  // Walks an axis from its other end.
  void Flip(int axis);

  // Takes an axis out, which leaves the box's first slice.
  BoxAxis Remove(int axis);

  char* to = nullptr;
  const char* from = nullptr;
  int64_t run_bytes = 0;
  int rank = 0;
  std::array<BoxAxis, kMaxRank> axes;
};

// Each box is as large as both sides allow. Its axes are sorted by their stride
// in the target, which is not negative, and merged where they can be. A range
// of one shape takes at most two boxes for each dimension and one more; unlike
// shapes or offsets may take one for each run.
//
// It borrows the copy's layouts, and allocates nothing.
class Iterator {
 public:
  // No box has more than `max_bytes`, which can keep its indices in 32 bits.
  explicit Iterator(const Copy& copy, int64_t max_bytes = INT64_MAX)
      : rest_(copy), max_bytes_(max_bytes) {}

  bool done() const { return rest_.size == 0; }
  Box Next();

 private:
  Copy rest_;
  int64_t max_bytes_;
};

}  // namespace tensorpipe_like::strided

#endif  // TENSORPIPE_LIKE_TENSOR_STRIDED_ITERATOR_H_
