#include "tensorpipe_like/cuda/streams.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tensorpipe_like/cuda/device_guard.h"
#include "tensorpipe_like/out_of_memory.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::cuda {
namespace {

class Event final : public Fence {
 public:
  // `gpu` is current.
  static absl::StatusOr<std::shared_ptr<Fence>> Record(const Gpu& gpu,
                                                       CUstream stream) {
    const Driver& driver = *gpu.driver;
    CUevent handle = nullptr;
    TPL_RETURN_IF_ERROR(
        TPL_CUDA_CALL(driver, EventCreate, &handle, CU_EVENT_DISABLE_TIMING));
    absl::Cleanup destroy = [&] { driver.EventDestroy(handle); };
    auto event = std::make_shared<Event>(gpu, handle);
    std::move(destroy).Cancel();
    TPL_RETURN_IF_ERROR(TPL_CUDA_CALL(driver, EventRecord, handle, stream));
    return event;
  }

  Event(Gpu gpu, CUevent event) : gpu_(std::move(gpu)), event_(event) {}
  ~Event() override {
    const DeviceGuard guard(gpu_);
    gpu_.driver->EventDestroy(event_);
  }

  absl::StatusOr<bool> Reached() override {
    const DeviceGuard guard(gpu_);
    const CUresult result = gpu_.driver->EventQuery(event_);
    if (result == CUDA_ERROR_NOT_READY) return false;
    TPL_RETURN_IF_ERROR(gpu_.driver->ToStatus(result, "cuEventQuery"));
    return true;
  }

 private:
  const Gpu gpu_;
  CUevent event_;
};

class CopyStream final : public CopyQueue {
 public:
  CopyStream(Gpu gpu, CUstream stream)
      : gpu_(std::move(gpu)), stream_(stream) {}
  ~CopyStream() override {
    const DeviceGuard guard(gpu_);
    gpu_.driver->StreamDestroy(stream_);
  }

  absl::StatusOr<std::shared_ptr<Fence>> Enqueue(
      const CopyBatch& batch) override {
    const DeviceGuard guard(gpu_);
    TPL_RETURN_IF_ERROR(guard.status());
    auto fence = CatchOutOfMemory([&] {
      const absl::Status started = StartCopies(batch);
      return started.ok() ? Event::Record(gpu_, stream_) : started;
    });
    // Without a fence, this is the only way to know that the memory is free.
    // The stream holds a few chunks at most, and waits for nothing else.
    if (!fence.ok()) gpu_.driver->StreamSynchronize(stream_);
    return fence;
  }

 private:
  absl::Status StartCopies(const CopyBatch& batch) {
    Driver& driver = *gpu_.driver;
    if (batch.to.is_cpu() || batch.from.is_cpu() ||
        batch.to.index().value_or(0) == batch.from.index().value_or(0)) {
      for (const Copy& copy : batch.copies) {
        TPL_RETURN_IF_ERROR(
            TPL_CUDA_CALL(driver, MemcpyAsync, ToDevicePointer(copy.to),
                          ToDevicePointer(copy.from), copy.size, stream_));
      }
      return absl::OkStatus();
    }
    // Only the peer copy handles pool and VMM memory without peer access.
    TPL_ASSIGN_OR_RETURN(const Gpu target, driver.Open(batch.to));
    TPL_ASSIGN_OR_RETURN(const Gpu source, driver.Open(batch.from));
    for (const Copy& copy : batch.copies) {
      TPL_RETURN_IF_ERROR(TPL_CUDA_CALL(
          driver, MemcpyPeerAsync, ToDevicePointer(copy.to), target.context,
          ToDevicePointer(copy.from), source.context, copy.size, stream_));
    }
    return absl::OkStatus();
  }

  const Gpu gpu_;
  CUstream stream_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Fence>> MarkStream(const Gpu& gpu,
                                                  CUstream stream) {
  const DeviceGuard guard(gpu);
  TPL_RETURN_IF_ERROR(guard.status());
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = gpu.driver->StreamIsCapturing(stream, &capture);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
      capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return absl::FailedPreconditionError(
        "its stream is capturing a CUDA graph, and a transfer cannot be "
        "captured");
  }
  const absl::Status status =
      gpu.driver->ToStatus(result, "cuStreamIsCapturing");
  auto fence = status.ok() ? Event::Record(gpu, stream) : status;
  if (!absl::IsInvalidArgument(fence.status())) return fence;
  return Annotate(fence.status(),
                  "its stream is not one of its device's primary context");
}

absl::StatusOr<std::unique_ptr<CopyQueue>> NewCopyStream(const Gpu& gpu) {
  const DeviceGuard guard(gpu);
  TPL_RETURN_IF_ERROR(guard.status());
  CUstream stream = nullptr;
  TPL_RETURN_IF_ERROR(TPL_CUDA_CALL(*gpu.driver, StreamCreate, &stream,
                                    CU_STREAM_NON_BLOCKING));
  absl::Cleanup destroy = [&] { gpu.driver->StreamDestroy(stream); };
  auto queue = std::make_unique<CopyStream>(gpu, stream);
  std::move(destroy).Cancel();
  return queue;
}

}  // namespace tensorpipe_like::cuda
