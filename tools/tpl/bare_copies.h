// Copies on a device's own queue, with no pipe. Each is timed for `duration`,
// and gives bytes a second.
#ifndef TOOLS_TPL_BARE_COPIES_H_
#define TOOLS_TPL_BARE_COPIES_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorpipe_like/device.h"

namespace programs {

namespace tpl = tensorpipe_like;

absl::StatusOr<double> MeasureDeviceCopy(tpl::Device device, size_t bytes,
                                         absl::Duration duration);

// To pinned host memory or from it, whichever is slower.
absl::StatusOr<double> MeasurePinnedCopy(tpl::Device device, size_t bytes,
                                         absl::Duration duration);

// Of a square matrix of 4-byte elements. The result is checked.
absl::StatusOr<double> MeasureTranspose(tpl::Device device, size_t side,
                                        absl::Duration duration);

}  // namespace programs

#endif  // TOOLS_TPL_BARE_COPIES_H_
