#include "tools/tpl/workbench.h"

#include <random>
#include <utility>

#include "examples/common/timings.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {

absl::StatusOr<Workbench> Workbench::Open(const tpl::Context& context,
                                          tpl::Device device) {
  TPL_ASSIGN_OR_RETURN(DeviceMemory memory,
                       DeviceMemory::Open(context, device));
  TPL_ASSIGN_OR_RETURN(auto type, context.device_types().Find(device.type()));
  return Workbench{.memory = std::move(memory), .type = std::move(type)};
}

absl::StatusOr<tpl::Tensor> Workbench::NewOrdinaryBytes(size_t size) const {
  tpl::Tensor tensor;
  TPL_ASSIGN_OR_RETURN(tensor.owner, type->Allocate(device(), size));
  tensor.view = tpl::TensorView::Bytes(tensor.owner.get(), size, device());
  return tensor;
}

uint64_t FreshSeed() { return std::random_device()(); }

absl::StatusOr<double> MedianRate(size_t bytes, absl::Duration duration,
                                  const std::function<absl::Status()>& round) {
  TPL_ASSIGN_OR_RETURN(Timings rounds,
                       TimeRounds({.duration = duration}, round));
  return BytesPerSecond(bytes, rounds.Median());
}

}  // namespace programs
