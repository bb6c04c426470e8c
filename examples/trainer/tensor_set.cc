#include "examples/trainer/tensor_set.h"

#include <cstring>

#include "tensorpipe_like/status_macros.h"

namespace programs {

absl::StatusOr<TensorSet> TensorSet::Create(DeviceMemory& memory,
                                            const Network& network) {
  TensorSet set(memory);
  TPL_ASSIGN_OR_RETURN(set.whole_,
                       memory.NewTensor("", tpl::kFloat32, {network.size()}));
  auto* const data = static_cast<float*>(set.whole_.view.data);
  for (const Network::Part& part : network.Parts()) {
    const tpl::Dims shape(part.shape.begin(), part.shape.end());
    set.tensors_.push_back({.name = part.name,
                            .view = tpl::TensorView::Of(data + part.offset,
                                                        shape, memory.device()),
                            .owner = set.whole_.owner});
  }
  return set;
}

absl::StatusOr<Values> TensorSet::Read() const {
  Values values(whole_.view.shape[0]);
  auto* next = reinterpret_cast<char*>(values.data());
  const auto consume = [&next](absl::Span<const char> chunk) {
    std::memcpy(next, chunk.data(), chunk.size());
    next += chunk.size();
    return absl::OkStatus();
  };
  TPL_RETURN_IF_ERROR(memory_->Read(whole_.view, consume));
  return values;
}

absl::Status TensorSet::Write(const Values& values) {
  const auto* next = reinterpret_cast<const char*>(values.data());
  return memory_->Write(whole_.view, [&next](absl::Span<char> chunk) {
    std::memcpy(chunk.data(), next, chunk.size());
    next += chunk.size();
    return absl::OkStatus();
  });
}

}  // namespace programs
