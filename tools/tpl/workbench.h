#ifndef TOOLS_TPL_WORKBENCH_H_
#define TOOLS_TPL_WORKBENCH_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "examples/common/device_memory.h"
#include "tensorpipe_like/context.h"
#include "tensorpipe_like/device_type.h"

namespace programs {

// A device, for one measurement. The context must outlive it.
struct Workbench {
  static absl::StatusOr<Workbench> Open(const tpl::Context& context,
                                        tpl::Device device);

  tpl::Device device() const { return memory.device(); }

  // Memory as from malloc() or cudaMalloc(), which no peer can map.
  absl::StatusOr<tpl::Tensor> NewOrdinaryBytes(size_t size) const;

  DeviceMemory memory;
  std::shared_ptr<tpl::DeviceType> type;
};

inline char* BytesOf(const tpl::Tensor& tensor) {
  return static_cast<char*>(tensor.view.data);
}

// For a pattern that recycled memory does not hold already.
uint64_t FreshSeed();

// Bytes a second in the median of the rounds that fit in `duration`.
absl::StatusOr<double> MedianRate(size_t bytes, absl::Duration duration,
                                  const std::function<absl::Status()>& round);

}  // namespace programs

#endif  // TOOLS_TPL_WORKBENCH_H_
