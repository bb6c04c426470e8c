// What a CUDA program does around the library, by the driver API alone. A call
// that fails ends the process with the reason.
//
// Nothing here leaves a context current, so the library is never called with
// one by accident.
#ifndef TESTS_CUDA_USER_SIDE_H_
#define TESTS_CUDA_USER_SIDE_H_

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "tensorpipe_like/device.h"
#include "tensorpipe_like/message.h"
#include "tests/cuda/sim/control.h"
#include "tests/support/watchdog.h"

// CU(MemFree, address) calls cuMemFree(address), and gives its result.
#define CU(name, ...)                     \
  (reinterpret_cast<decltype(&cu##name)>( \
      ::tensorpipe_like::test::DriverFunction("cu" #name))(__VA_ARGS__))
#define CU_OR_DIE(name, ...) \
  ::tensorpipe_like::test::DieUnlessSuccess(CU(name, __VA_ARGS__), "cu" #name)

namespace tensorpipe_like::test {

void* DriverFunction(const char* name);
void DieUnlessSuccess(CUresult result, const char* call,
                      SourceLine where = SourceLine::Here());

// Null unless the driver is the simulated one. It does not initialise CUDA.
const sim::Control* Simulator();

// It initialises CUDA.
int GpuCount();

CUcontext CurrentContext();

// Keeps a device's primary context retained.
class Gpu {
 public:
  explicit Gpu(int ordinal);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  int ordinal() const { return ordinal_; }
  Device device() const { return Device::Cuda(ordinal_); }
  CUcontext context() const { return context_; }

 private:
  int ordinal_;
  CUcontext context_ = nullptr;
};

// Makes a context current for a scope.
class OnGpu {
 public:
  explicit OnGpu(const Gpu& gpu);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();
};

enum class StreamKind { kLegacy, kPerThread, kBlocking, kNonBlocking };

class GpuStream {
 public:
  explicit GpuStream(const Gpu& gpu,
                     StreamKind kind = StreamKind::kNonBlocking);
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream();

  const Gpu& gpu() const { return gpu_; }
  CUstream handle() const { return handle_; }

  void Synchronize() const;

 private:
  const Gpu& gpu_;
  CUstream handle_ = nullptr;
};

class GpuEvent {
 public:
  // Records it.
  explicit GpuEvent(const GpuStream& stream);
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;
  ~GpuEvent();

  CUevent handle() const { return handle_; }
  bool Reached() const;

 private:
  CUevent handle_ = nullptr;
};

// Holds up a stream's later work, as a long kernel would. Meanwhile nothing on
// that device can be freed. The destructor releases and synchronises the
// stream.
class Stall {
 public:
  explicit Stall(const GpuStream& stream);
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall();

  // It does not wait, so the simulator still takes the work for unfinished.
  void Release();

 private:
  const GpuStream& stream_;
  std::promise<void> release_;
  std::future<void> released_ = release_.get_future();
  bool holding_ = true;
};

// Captures a stream's work into a graph, in the global mode.
class GraphCapture {
 public:
  explicit GraphCapture(const GpuStream& stream);

  // An error means that something broke the capture.
  CUresult End() const;

 private:
  const GpuStream& stream_;
};

CUmemAllocationProp VmmProperties(const Gpu& gpu);
size_t VmmGranularity(const Gpu& gpu);

// Maps allocations of `size_each` bytes one after another, for `gpu` alone, and
// releases their handles. The result unmaps them.
std::shared_ptr<void> MapVmm(
    const Gpu& gpu, const std::vector<CUmemGenericAllocationHandle>& handles,
    size_t size_each,
    CUmemAccess_flags rights = CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

// kVmm is made of the smallest allocations possible, as a growing arena is.
enum class MemoryKind { kMalloc, kPool, kVmm, kManaged, kPinned };

// Ready for use on any stream. `gpu` must outlive it.
std::shared_ptr<void> AllocateOn(const Gpu& gpu, size_t size, MemoryKind kind);

inline CUdeviceptr AddressOf(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

// Device memory that holds a pattern. Once it is made, it neither allocates nor
// makes any call that sim::Stats counts.
class GpuBuffer {
 public:
  GpuBuffer(const Gpu& gpu, size_t size, uint64_t seed,
            MemoryKind kind = MemoryKind::kMalloc);

  const std::shared_ptr<void>& memory() const { return memory_; }
  CUdeviceptr address() const { return AddressOf(memory_.get()); }
  size_t size() const { return size_; }

  // By default it names a stream that is idle.
  Tensor tensor() const { return tensor(idle_stream_); }
  Tensor tensor(const GpuStream& stream) const;

  void Fill(uint64_t seed) const;

  // It must be done before the next fill or check.
  void StartFill(uint64_t seed, const GpuStream& stream) const;

  absl::Status Holds(uint64_t seed) const { return Holds(seed, idle_stream_); }
  absl::Status Holds(uint64_t seed, const GpuStream& stream) const;

 private:
  const Gpu& gpu_;
  size_t size_;
  GpuStream idle_stream_;
  std::shared_ptr<void> memory_;
  std::shared_ptr<void> mirror_;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_CUDA_USER_SIDE_H_
