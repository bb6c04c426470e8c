#include "tensorpipe_like/protocol/device_copier.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tensorpipe_like/internal/out_of_memory.h"
#include "tensorpipe_like/internal/stage.h"

namespace tensorpipe_like::protocol {
namespace {

constexpr size_t kStagingBytes = size_t{256} << 10;

}  // namespace

// Runs one device's jobs in order, a buffer's worth at a time.
class DeviceCopier::Station {
 public:
  Station(EventLoop& loop, Device device) : loop_(loop), device_(device) {}
  ~Station() { loop_.Dispose(std::move(stage_)); }

  Device device() const { return device_; }

  void Submit(uint64_t id, DeviceCopyJob job, Done callback) {
    Task& task = tasks_[id];
    task.job = std::move(job);
    task.callback = std::move(callback);
    task.on_device = RegionCursor(task.job.on_device);
    task.on_host = SegmentCursor(task.job.on_host);
    absl::Cleanup undo = [&] { tasks_.erase(id); };
    StartIfIdle();
    std::move(undo).Cancel();
  }

  bool Recall(uint64_t id) {
    if (copying_ && tasks_.begin()->first == id) return false;
    return tasks_.erase(id) > 0;
  }

 private:
  struct Task {
    DeviceCopyJob job;
    Done callback;
    RegionCursor on_device;
    SegmentCursor on_host;
  };

  void Continue() {
    watch_.reset();
    while (!HadMemoryFor([this] { StartIfIdle(); })) {
      FinishFront(OutOfMemoryError());
    }
  }

  void StartIfIdle() {
    if (watch_ != nullptr || tasks_.empty()) return;
    Task& task = tasks_.begin()->second;
    stage_ == nullptr ? Open(task.job.type) : StartRound(task);
  }

  void Open(std::shared_ptr<DeviceType> type) {
    watch_ = loop_.Offload(
        [type = std::move(type), device = device_] {
          return OpenStage(*type, device, kStagingBytes);
        },
        [this](absl::StatusOr<std::shared_ptr<Stage>> stage) {
          if (stage.ok()) {
            stage_ = *std::move(stage);
          } else if (!tasks_.empty()) {
            FinishFront(stage.status());
          }
          Continue();
        });
  }

  void StartRound(Task& task) {
    const bool to_device = task.job.to_device;
    char* const staging = stage_->data();
    const std::vector<Copy> copies = task.on_device.NextBatch(
        to_device ? RegionCursor::Way::kUnpack : RegionCursor::Way::kPack,
        {staging, kStagingBytes}, *stage_->queue);
    const size_t size = BytesCopied(copies);
    if (to_device) {
      task.on_host.Take(size, [staging](Segment piece, size_t offset) {
        std::memcpy(staging + offset, piece.data, piece.size);
      });
    }
    auto fence = stage_->queue->Enqueue({.to = to_device ? device_ : Device(),
                                         .from = to_device ? Device() : device_,
                                         .copies = copies});
    if (fence.ok()) {
      absl::Cleanup settle = [&fence] { (*fence)->Wait().IgnoreError(); };
      watch_ = loop_.WhenReached(
          *fence,
          [this, size](const absl::Status& status) { EndRound(status, size); });
      std::move(settle).Cancel();
    } else {
      watch_ =
          loop_.After(absl::ZeroDuration(),
                      [this, error = fence.status()] { EndRound(error, 0); });
    }
    copying_ = true;
  }

  void EndRound(const absl::Status& status, size_t size) {
    copying_ = false;
    Task& task = tasks_.begin()->second;
    if (status.ok() && !task.job.to_device) {
      task.on_host.Take(size, [this](Segment piece, size_t offset) {
        std::memcpy(piece.data, stage_->data() + offset, piece.size);
      });
    }
    if (!status.ok() || task.on_device.done()) FinishFront(status);
    Continue();
  }

  void FinishFront(const absl::Status& status) {
    const auto task = tasks_.extract(tasks_.begin());
    task.mapped().callback(task.key(), status);
  }

  EventLoop& loop_;
  const Device device_;
  std::shared_ptr<Stage> stage_;
  std::map<uint64_t, Task> tasks_;
  std::unique_ptr<Watch> watch_;
  bool copying_ = false;
};

DeviceCopier::DeviceCopier(EventLoop& loop) : loop_(loop) {}
DeviceCopier::~DeviceCopier() = default;

uint64_t DeviceCopier::Submit(DeviceCopyJob job, Done callback) {
  auto station = std::find_if(
      stations_.begin(), stations_.end(),
      [&job](const auto& each) { return each->device() == job.device; });
  if (station == stations_.end()) {
    station = stations_.insert(stations_.end(),
                               std::make_unique<Station>(loop_, job.device));
  }
  const uint64_t id = next_id_++;
  (*station)->Submit(id, std::move(job), std::move(callback));
  return id;
}

bool DeviceCopier::Recall(uint64_t job_id) {
  return std::any_of(stations_.begin(), stations_.end(),
                     [job_id](auto& each) { return each->Recall(job_id); });
}

}  // namespace tensorpipe_like::protocol
