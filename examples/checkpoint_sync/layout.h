// The safetensors format. A file is the length of its header, in 8
// little-endian bytes; the header, in JSON; and the tensors' data, with no
// gaps.
#ifndef EXAMPLES_CHECKPOINT_SYNC_LAYOUT_H_
#define EXAMPLES_CHECKPOINT_SYNC_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorpipe_like/dtype.h"
#include "tensorpipe_like/tensor_view.h"

namespace programs {

namespace tpl = tensorpipe_like;

inline constexpr size_t kLengthBytes = 8;
inline constexpr size_t kMaxHeaderBytes = 100'000'000;  // The format's limit.

struct TensorEntry {
  std::string name;
  tpl::DType dtype;
  tpl::Dims shape;
  uint64_t begin = 0;  // From the start of the data.
  uint64_t end = 0;
};

// What a header says about the data that follows it.
struct Layout {
  // kDataLoss, with the cause, unless the tensors fill the data exactly.
  static absl::StatusOr<Layout> Parse(const std::string& header);

  uint64_t data_bytes() const {
    return tensors.empty() ? 0 : tensors.back().end;
  }

  std::vector<TensorEntry> tensors;  // In the order of their data.
};

// `bytes` starts with the kLengthBytes that EncodeLength() gives.
uint64_t DecodeLength(const std::string& bytes);
std::string EncodeLength(uint64_t length);

}  // namespace programs

#endif  // EXAMPLES_CHECKPOINT_SYNC_LAYOUT_H_
