#include "tensorpipe_like/cuda/cuda_device_type.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/cuda/copy_queue.h"
#include "tensorpipe_like/cuda/device_guard.h"
#include "tensorpipe_like/cuda/kernels.h"
#include "tensorpipe_like/cuda/mappings.h"
#include "tensorpipe_like/cuda/missing_cuda.h"
#include "tensorpipe_like/cuda/pinned_pool.h"
#include "tensorpipe_like/cuda/shared_memory.h"
#include "tensorpipe_like/cuda/streams.h"
#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::cuda {
namespace {

// It comes in units of 2 MiB, so less would mostly be wasted.
constexpr size_t kLeastSharedGpuBytes = size_t{1} << 20;

// A GPU maps memory in pages of this size, so the two ends tell all.
constexpr size_t kMaxBytesWithoutHole = size_t{2} << 20;

struct PointerFacts {
  bool on_gpu() const {
    return memory_type == CU_MEMORYTYPE_DEVICE || managed != 0;
  }

  unsigned memory_type = 0;
  int ordinal = 0;
  unsigned managed = 0;
};

// It needs no context, and gives zeros for memory that CUDA does not know.
absl::StatusOr<PointerFacts> Inspect(const Driver& driver,
                                     CUdeviceptr pointer) {
  PointerFacts facts;
  std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                           CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, 3> values = {&facts.memory_type, &facts.ordinal,
                                 &facts.managed};
  TPL_RETURN_IF_ERROR(TPL_CUDA_CALL(driver, PointerGetAttributes,
                                    attributes.size(), attributes.data(),
                                    values.data(), pointer));
  return facts;
}

class LoadedCuda final : public CudaDeviceType {
 public:
  explicit LoadedCuda(std::shared_ptr<Driver> driver)
      : driver_(std::move(driver)) {}

  absl::StatusOr<std::vector<std::string>> ListDevices() override {
    TPL_ASSIGN_OR_RETURN(const int count, driver_->Start());
    std::vector<std::string> names;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      CUdevice device = 0;
      std::array<char, 256> name = {};
      TPL_RETURN_IF_ERROR(TPL_CUDA_CALL(*driver_, DeviceGet, &device, ordinal));
      TPL_RETURN_IF_ERROR(TPL_CUDA_CALL(*driver_, DeviceGetName, name.data(),
                                        name.size() - 1, device));
      names.emplace_back(name.data());
    }
    return names;
  }

  absl::StatusOr<Device> Locate(const TensorView& view) override {
    TPL_RETURN_IF_ERROR(driver_->Start().status());
    TPL_ASSIGN_OR_RETURN(const Device device, FindDevice(view));
    TPL_ASSIGN_OR_RETURN(const Layout layout, Layout::Of(view));
    TPL_RETURN_IF_ERROR(CheckSpan(device, view.data, layout));
    return device;
  }

  absl::StatusOr<std::shared_ptr<Fence>> Mark(Device device,
                                              Stream stream) override {
    TPL_ASSIGN_OR_RETURN(const Gpu gpu, driver_->Open(device));
    return MarkStream(gpu, static_cast<CUstream>(stream));
  }

  absl::StatusOr<std::shared_ptr<void>> Allocate(Device device,
                                                 size_t bytes) override {
    TPL_ASSIGN_OR_RETURN(const Gpu gpu, driver_->Open(device));
    const DeviceGuard guard(gpu);
    TPL_RETURN_IF_ERROR(guard.status());
    CUdeviceptr pointer = 0;
    TPL_RETURN_IF_ERROR(TPL_CUDA_CALL(*driver_, MemAlloc, &pointer,
                                      std::max<size_t>(bytes, 1)));
    return std::shared_ptr<void>(reinterpret_cast<void*>(pointer),
                                 [gpu](void* memory) {
                                   const DeviceGuard freeing_guard(gpu);
                                   gpu.driver->MemFree(ToDevicePointer(memory));
                                 });
  }

  absl::StatusOr<std::shared_ptr<void>> AllocateStaging(Device device,
                                                        size_t bytes) override {
    TPL_ASSIGN_OR_RETURN(const Gpu gpu, driver_->Open(device));
    return pinned_->Allocate(gpu, bytes);
  }

  absl::StatusOr<std::unique_ptr<CopyQueue>> NewCopyQueue(
      Device device) override {
    TPL_ASSIGN_OR_RETURN(const Gpu gpu, driver_->Open(device));
    return NewGpuCopyQueue(gpu, kernels_, pinned_);
  }

  absl::StatusOr<SharedMemory> Export(Device device, size_t bytes) override {
    TPL_ASSIGN_OR_RETURN(const Gpu gpu, driver_->Open(device));
    return ExportMemory(gpu, bytes, UsedBy::kLibrary);
  }

  absl::StatusOr<SharedMemory> AllocateShared(Device device,
                                              size_t bytes) override {
    if (bytes < kLeastSharedGpuBytes)
      return absl::OutOfRangeError("not a size to share");
    TPL_ASSIGN_OR_RETURN(const Gpu gpu, driver_->Open(device));
    return ExportMemory(gpu, bytes, UsedBy::kProgram);
  }

  absl::StatusOr<std::shared_ptr<void>> MapShared(Device device,
                                                  const UniqueFd& fd,
                                                  size_t bytes) override {
    TPL_ASSIGN_OR_RETURN(const Gpu gpu, driver_->Open(device));
    return ImportMemory(gpu, fd, bytes);
  }

 private:
  absl::StatusOr<Device> FindDevice(const TensorView& view) const {
    TPL_ASSIGN_OR_RETURN(const PointerFacts facts,
                         Inspect(*driver_, ToDevicePointer(view.data)));
    if (!facts.on_gpu()) {
      return absl::InvalidArgumentError(
          absl::StrCat("its device is ", view.device.ToString(),
                       ", but its data is not CUDA device memory"));
    }
    const Device owner = Device::Cuda(facts.ordinal);
    if (!view.device.index().has_value()) return owner;
    if (view.device == owner || facts.managed != 0) return view.device;
    return absl::InvalidArgumentError(
        absl::StrCat("its device is ", view.device.ToString(),
                     ", but its data is on ", owner.ToString()));
  }

  absl::Status CheckSpan(Device device, const void* data,
                         const Layout& layout) const {
    const AddressRange span = AddressRange::Of(data, layout);
    if (layout.span_begin() < 0) {
      TPL_ASSIGN_OR_RETURN(const PointerFacts first,
                           Inspect(*driver_, span.begin));
      if (!first.on_gpu()) {
        return absl::InvalidArgumentError(
            "its strides reach below the start of its CUDA memory");
      }
    }
    TPL_ASSIGN_OR_RETURN(const PointerFacts last,
                         Inspect(*driver_, span.end - 1));
    bool mapped = last.on_gpu();
    if (mapped &&
        (!layout.contiguous() || layout.size() > kMaxBytesWithoutHole)) {
      TPL_ASSIGN_OR_RETURN(const Gpu gpu, driver_->Open(device));
      const DeviceGuard guard(gpu);
      TPL_RETURN_IF_ERROR(guard.status());
      TPL_ASSIGN_OR_RETURN(mapped, IsMapped(*driver_, span));
    }
    if (mapped) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "it runs past the end of its CUDA memory");
  }

  const std::shared_ptr<Driver> driver_;
  const std::shared_ptr<KernelCache> kernels_ = std::make_shared<KernelCache>();
  const std::shared_ptr<PinnedPool> pinned_ = std::make_shared<PinnedPool>();
};

}  // namespace

std::shared_ptr<CudaDeviceType> NewCudaDeviceType() {
  absl::StatusOr<std::shared_ptr<Driver>> driver = Driver::Load();
  if (!driver.ok()) return std::make_shared<MissingCuda>(driver.status());
  return std::make_shared<LoadedCuda>(*std::move(driver));
}

}  // namespace tensorpipe_like::cuda
