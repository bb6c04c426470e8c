#ifndef TOOLS_TPL_BARE_RING_H_
#define TOOLS_TPL_BARE_RING_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorpipe_like/device.h"

namespace programs {

// Bytes a second from a second process, through slots like those of cuda_ipc
// but with no pipe. The data is checked. It forks: see PeerProcess.
absl::StatusOr<double> MeasureBareRing(tensorpipe_like::Device device,
                                       size_t bytes, absl::Duration duration);

}  // namespace programs

#endif  // TOOLS_TPL_BARE_RING_H_
