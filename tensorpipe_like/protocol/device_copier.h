#ifndef TENSORPIPE_LIKE_PROTOCOL_DEVICE_COPIER_H_
#define TENSORPIPE_LIKE_PROTOCOL_DEVICE_COPIER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/event_loop.h"
#include "tensorpipe_like/region.h"
#include "tensorpipe_like/segment.h"

namespace tensorpipe_like::protocol {

// Equally many bytes, on one device and in ordinary host memory.
struct DeviceCopyJob {
  Device device;
  std::shared_ptr<DeviceType> type;
  bool to_device = false;
  std::vector<Region> on_device = {};
  std::vector<Segment> on_host = {};
};

// Moves the tensors that ride with their descriptor between the host and a
// device. A context's pipes share one, with a small staging buffer per device.
class DeviceCopier {
 public:
  explicit DeviceCopier(EventLoop& loop);
  ~DeviceCopier();

  // Runs later, when the job's memory is free. It must not throw.
  using Done = absl::AnyInvocable<void(uint64_t job_id, const absl::Status&)>;

  uint64_t Submit(DeviceCopyJob job, Done callback);

  // Drops a job and its callback, unless the device is working on it.
  bool Recall(uint64_t job_id);

 private:
  class Station;

  EventLoop& loop_;
  std::vector<std::unique_ptr<Station>> stations_;
  uint64_t next_id_ = 0;
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_DEVICE_COPIER_H_
