#ifndef TENSORPIPE_COMMON_BUFFER_H_
#define TENSORPIPE_COMMON_BUFFER_H_

#include <stdexcept>
#include <utility>
#include <variant>

#include "tensorpipe/common/cpu_buffer.h"
#include "tensorpipe/common/cuda_buffer.h"
#include "tensorpipe/common/device.h"

namespace tensorpipe {

// A CpuBuffer or a CudaBuffer; by default a null CpuBuffer. A value type, which
// owns no memory.
class Buffer {
 public:
  Buffer() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Buffer(CpuBuffer buffer) : held_(buffer) {}
  Buffer(CudaBuffer buffer) : held_(buffer) {}
  // NOLINTEND(google-explicit-constructor)

  // Not in TensorPipe.
  template <typename Kind>
  bool holds() const {
    return std::holds_alternative<Kind>(held_);
  }

  // Throws std::runtime_error if it holds the other kind.
  template <typename Kind>
  const Kind& unwrap() const {
    if (const Kind* buffer = std::get_if<Kind>(&held_)) return *buffer;
    throw std::runtime_error("the Buffer holds another kind of buffer");
  }
  template <typename Kind>
  Kind& unwrap() {
    return const_cast<Kind&>(std::as_const(*this).template unwrap<Kind>());
  }

  Device device() const {
    return std::visit([](const auto& held) { return held.getDevice(); }, held_);
  }

 private:
  std::variant<CpuBuffer, CudaBuffer> held_;
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_COMMON_BUFFER_H_
