#include "tests/cuda/user_side.h"

#include <dlfcn.h>

#include <string>
#include <utility>

#include "tests/support/or_die.h"
#include "tests/support/pattern.h"

namespace tensorpipe_like::test {
namespace {

void* DriverSymbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return library == nullptr ? nullptr : dlsym(library, name);
}

void* PointerTo(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);
}

std::shared_ptr<void> AllocateVmm(const Gpu& gpu, size_t size) {
  const CUmemAllocationProp properties = VmmProperties(gpu);
  const size_t granule = VmmGranularity(gpu);
  std::vector<CUmemGenericAllocationHandle> handles((size + granule - 1) /
                                                    granule);
  for (CUmemGenericAllocationHandle& handle : handles) {
    CU_OR_DIE(MemCreate, &handle, granule, &properties, 0);
  }
  return MapVmm(gpu, handles, granule);
}

}  // namespace

void* DriverFunction(const char* name) {
  static const auto lookup = reinterpret_cast<decltype(&cuGetProcAddress)>(
      DriverSymbol("cuGetProcAddress_v2"));
  void* function = nullptr;
  if (lookup != nullptr) {
    lookup(name, &function, 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  }
  if (function == nullptr) {
    OrDie(absl::NotFoundError(std::string("no CUDA driver offers ") + name));
  }
  return function;
}

void DieUnlessSuccess(CUresult result, const char* call, SourceLine where) {
  if (result == CUDA_SUCCESS) return;
  OrDie(absl::InternalError(std::string(call) + " gave CUDA error " +
                            std::to_string(result)),
        where);
}

const sim::Control* Simulator() {
  return static_cast<const sim::Control*>(DriverSymbol(sim::kControlSymbol));
}

int GpuCount() {
  int count = 0;
  CU_OR_DIE(Init, 0);
  CU_OR_DIE(DeviceGetCount, &count);
  return count;
}

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  CU_OR_DIE(CtxGetCurrent, &context);
  return context;
}

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  CU_OR_DIE(Init, 0);
  CU_OR_DIE(DevicePrimaryCtxRetain, &context_, ordinal_);
}

Gpu::~Gpu() { CU_OR_DIE(DevicePrimaryCtxRelease, ordinal_); }

OnGpu::OnGpu(const Gpu& gpu) { CU_OR_DIE(CtxPushCurrent, gpu.context()); }

OnGpu::~OnGpu() {
  CUcontext popped = nullptr;
  CU_OR_DIE(CtxPopCurrent, &popped);
}

GpuStream::GpuStream(const Gpu& gpu, StreamKind kind) : gpu_(gpu) {
  if (kind == StreamKind::kPerThread) {
    handle_ = CU_STREAM_PER_THREAD;
  } else if (kind != StreamKind::kLegacy) {
    const OnGpu guard(gpu_);
    CU_OR_DIE(StreamCreate, &handle_,
              kind == StreamKind::kBlocking ? CU_STREAM_DEFAULT
                                            : CU_STREAM_NON_BLOCKING);
  }
}

GpuStream::~GpuStream() {
  if (handle_ == nullptr || handle_ == CU_STREAM_PER_THREAD) return;
  const OnGpu guard(gpu_);
  CU_OR_DIE(StreamDestroy, handle_);
}

void GpuStream::Synchronize() const {
  const OnGpu guard(gpu_);
  Checkpoint("synchronising a stream");
  CU_OR_DIE(StreamSynchronize, handle_);
}

GpuEvent::GpuEvent(const GpuStream& stream) {
  const OnGpu guard(stream.gpu());
  CU_OR_DIE(EventCreate, &handle_, CU_EVENT_DISABLE_TIMING);
  CU_OR_DIE(EventRecord, handle_, stream.handle());
}

GpuEvent::~GpuEvent() { CU_OR_DIE(EventDestroy, handle_); }

bool GpuEvent::Reached() const {
  const CUresult result = CU(EventQuery, handle_);
  if (result != CUDA_ERROR_NOT_READY) DieUnlessSuccess(result, "cuEventQuery");
  return result == CUDA_SUCCESS;
}

Stall::Stall(const GpuStream& stream) : stream_(stream) {
  const OnGpu guard(stream_.gpu());
  const CUhostFn wait = [](void* released) {
    static_cast<std::future<void>*>(released)->wait();
  };
  CU_OR_DIE(LaunchHostFunc, stream_.handle(), wait, &released_);
}

Stall::~Stall() {
  Release();
  stream_.Synchronize();
}

void Stall::Release() {
  if (std::exchange(holding_, false)) release_.set_value();
}

GraphCapture::GraphCapture(const GpuStream& stream) : stream_(stream) {
  const OnGpu guard(stream_.gpu());
  CU_OR_DIE(StreamBeginCapture, stream_.handle(),
            CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult GraphCapture::End() const {
  const OnGpu guard(stream_.gpu());
  CUgraph graph = nullptr;
  const CUresult result = CU(StreamEndCapture, stream_.handle(), &graph);
  if (graph != nullptr) CU_OR_DIE(GraphDestroy, graph);
  return result;
}

CUmemAllocationProp VmmProperties(const Gpu& gpu) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.ordinal()};
  return properties;
}

size_t VmmGranularity(const Gpu& gpu) {
  const CUmemAllocationProp properties = VmmProperties(gpu);
  size_t granularity = 0;
  CU_OR_DIE(MemGetAllocationGranularity, &granularity, &properties,
            CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return granularity;
}

std::shared_ptr<void> MapVmm(
    const Gpu& gpu, const std::vector<CUmemGenericAllocationHandle>& handles,
    size_t size_each, CUmemAccess_flags rights) {
  const size_t size = handles.size() * size_each;
  CUdeviceptr address = 0;
  CU_OR_DIE(MemAddressReserve, &address, size, 0, 0, 0);
  for (size_t i = 0; i < handles.size(); ++i) {
    CU_OR_DIE(MemMap, address + i * size_each, size_each, 0, handles[i], 0);
    CU_OR_DIE(MemRelease, handles[i]);
  }
  const CUmemAccessDesc grant = {VmmProperties(gpu).location, rights};
  CU_OR_DIE(MemSetAccess, address, size, &grant, 1);
  return {PointerTo(address), [address, size, size_each](void* /*memory*/) {
            for (size_t offset = 0; offset < size; offset += size_each) {
              CU_OR_DIE(MemUnmap, address + offset, size_each);
            }
            CU_OR_DIE(MemAddressFree, address, size);
          }};
}

std::shared_ptr<void> AllocateOn(const Gpu& gpu, size_t size, MemoryKind kind) {
  const OnGpu guard(gpu);
  CUdeviceptr address = 0;
  switch (kind) {
    case MemoryKind::kMalloc:
      CU_OR_DIE(MemAlloc, &address, size);
      break;
    case MemoryKind::kPool: {
      const GpuStream stream(gpu);
      CU_OR_DIE(MemAllocAsync, &address, size, stream.handle());
      stream.Synchronize();
      break;
    }
    case MemoryKind::kManaged:
      CU_OR_DIE(MemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
      break;
    case MemoryKind::kVmm:
      return AllocateVmm(gpu, size);
    case MemoryKind::kPinned: {
      void* pinned = nullptr;
      CU_OR_DIE(MemHostAlloc, &pinned, size, CU_MEMHOSTALLOC_PORTABLE);
      return {pinned, [&gpu](void* memory) {
                const OnGpu free_guard(gpu);
                CU_OR_DIE(MemFreeHost, memory);
              }};
    }
  }
  return {PointerTo(address), [&gpu](void* memory) {
            const OnGpu free_guard(gpu);
            CU_OR_DIE(MemFree, AddressOf(memory));
          }};
}

GpuBuffer::GpuBuffer(const Gpu& gpu, size_t size, uint64_t seed,
                     MemoryKind kind)
    : gpu_(gpu),
      size_(size),
      idle_stream_(gpu),
      memory_(AllocateOn(gpu, size, kind)),
      mirror_(AllocateOn(gpu, size, MemoryKind::kPinned)) {
  Fill(seed);
}

Tensor GpuBuffer::tensor(const GpuStream& stream) const {
  return {.view = TensorView::Bytes(memory_.get(), size_, gpu_.device(),
                                    stream.handle())};
}

void GpuBuffer::Fill(uint64_t seed) const {
  StartFill(seed, idle_stream_);
  idle_stream_.Synchronize();
}

void GpuBuffer::StartFill(uint64_t seed, const GpuStream& stream) const {
  FillPattern(mirror_.get(), size_, seed);
  const OnGpu guard(gpu_);
  CU_OR_DIE(MemcpyAsync, address(), AddressOf(mirror_.get()), size_,
            stream.handle());
}

absl::Status GpuBuffer::Holds(uint64_t seed, const GpuStream& stream) const {
  FillPattern(mirror_.get(), size_, ~seed);
  const OnGpu guard(gpu_);
  CU_OR_DIE(MemcpyAsync, AddressOf(mirror_.get()), address(), size_,
            stream.handle());
  stream.Synchronize();
  return CheckPattern(mirror_.get(), size_, seed);
}

}  // namespace tensorpipe_like::test
