#ifndef TENSORPIPE_LIKE_CUDA_DEVICE_GUARD_H_
#define TENSORPIPE_LIKE_CUDA_DEVICE_GUARD_H_

#include "absl/status/status.h"
#include "tensorpipe_like/cuda/driver.h"

namespace tensorpipe_like::cuda {

// Makes a GPU current on this thread for a scope. No other code changes the
// current context.
//
// It pushes and pops, because setting "the previous device" would make a
// context on GPU 0 for a thread that had none. It also relaxes the thread's
// capture mode, so that our calls cannot spoil a graph that the program is
// capturing.
class DeviceGuard {
 public:
  explicit DeviceGuard(const Gpu& gpu)
      : driver_(*gpu.driver),
        status_(TPL_CUDA_CALL(driver_, CtxPushCurrent, gpu.context)) {
    if (status_.ok()) driver_.ThreadExchangeStreamCaptureMode(&capture_mode_);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (!status_.ok()) return;
    driver_.ThreadExchangeStreamCaptureMode(&capture_mode_);
    CUcontext popped = nullptr;
    driver_.CtxPopCurrent(&popped);
  }

  // If it is not OK, the GPU is not current.
  const absl::Status& status() const { return status_; }

 private:
  const Driver& driver_;
  const absl::Status status_;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace tensorpipe_like::cuda

#endif  // TENSORPIPE_LIKE_CUDA_DEVICE_GUARD_H_
