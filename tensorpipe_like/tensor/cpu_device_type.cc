#include "tensorpipe_like/tensor/cpu_device_type.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/strided_copy.h"

namespace tensorpipe_like {
namespace {

constexpr size_t kAlignment = 64;

class ReachedFence final : public Fence {
 public:
  absl::StatusOr<bool> Reached() override { return true; }
};

class CpuCopyQueue final : public CopyQueue {
 public:
  absl::StatusOr<std::shared_ptr<Fence>> Enqueue(
      const CopyBatch& batch) override {
    for (const Copy& copy : batch.copies) CopyOnCpu(copy);
    return reached_;
  }

 private:
  const std::shared_ptr<Fence> reached_ = std::make_shared<ReachedFence>();
};

class CpuDeviceType final : public DeviceType {
 public:
  absl::StatusOr<std::vector<std::string>> ListDevices() override {
    return std::vector<std::string>{"host memory"};
  }

  bool CopiesStrided() const override { return true; }

  absl::StatusOr<Device> Locate(const TensorView& /*view*/) override {
    return Device::Cpu();
  }

  absl::StatusOr<std::shared_ptr<Fence>> Mark(Device /*device*/,
                                              Stream /*stream*/) override {
    return std::make_shared<ReachedFence>();
  }

  absl::StatusOr<std::shared_ptr<void>> Allocate(Device /*device*/,
                                                 size_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, kAlignment, std::max<size_t>(bytes, 1)) != 0) {
      return absl::ResourceExhaustedError(
          absl::StrCat("out of memory for ", bytes, " bytes"));
    }
    return std::shared_ptr<void>(memory, [](void* each) { std::free(each); });
  }

  absl::StatusOr<std::shared_ptr<void>> AllocateStaging(Device device,
                                                        size_t bytes) override {
    return Allocate(device, bytes);
  }

  absl::StatusOr<std::unique_ptr<CopyQueue>> NewCopyQueue(
      Device /*device*/) override {
    return std::make_unique<CpuCopyQueue>();
  }
};

}  // namespace

std::shared_ptr<DeviceType> NewCpuDeviceType() {
  return std::make_shared<CpuDeviceType>();
}

}  // namespace tensorpipe_like
