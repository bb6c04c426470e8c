// Runs a kernel's blocks and threads on the calling thread.
#ifndef TESTS_CUDA_SIM_GRID_H_
#define TESTS_CUDA_SIM_GRID_H_

#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

#include "tests/cuda/sim/kernel_memory.h"

namespace tensorpipe_like::sim {

// A GPU thread that has started. A function with a barrier is a coroutine,
// which needs no stack of its own and so no help from the sanitizers.
struct GpuThread {
  // NOLINTBEGIN(readability-identifier-naming)
  struct promise_type {
    GpuThread get_return_object() {
      return {std::coroutine_handle<promise_type>::from_promise(*this)};
    }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::abort(); }

    // The frame is the grid's, and is used again for each block.
    static void* operator new(size_t size);
    static void operator delete(void* /*frame*/) {}
  };
  // NOLINTEND(readability-identifier-naming)

  std::coroutine_handle<> handle = {};  // Null if it met no barrier.
};

// A kernel that is compiled for the CPU.
struct KernelProgram {
  std::string_view name;
  uint32_t max_threads = 0;
  size_t parameter_bytes = 0;
  GpuThread (*start)(const void* parameter) = nullptr;
};

// Null if there is none of that name.
const KernelProgram* FindKernelProgram(std::string_view name);

struct GridShape {
  uint32_t blocks = 0;
  uint32_t threads = 0;
  uint32_t shared_bytes = 0;
};

// One launch. It runs twice: a rehearsal in the launching call, which moves no
// data but makes every check, and then for real when its stream gets to it.
// Between barriers, threads run one after another.
class Grid {
 public:
  // It copies the parameter.
  Grid(const Driver& driver, int device, const KernelProgram& program,
       GridShape shape, const void* parameter);

  void Rehearse() { RunBlocks(/*rehearsing=*/true); }
  void Run() { RunBlocks(/*rehearsing=*/false); }

  KernelMemory& reads() { return reads_; }
  KernelMemory& writes() { return writes_; }

  // The rest is for the running kernel.
  static Grid& Running() { return *running_; }

  uint32_t block() const { return block_; }
  uint32_t thread() const { return thread_; }

  template <typename T>
  T Load(CUdeviceptr address) {
    T value = {};
    if (rehearsing_) {
      reads_.Rehearse(address, sizeof(T));
    } else {
      std::memcpy(&value, reads_.Translate(address, sizeof(T)), sizeof(T));
    }
    return value;
  }

  template <typename T>
  void Store(CUdeviceptr address, const T& value) {
    if (rehearsing_) return writes_.Rehearse(address, sizeof(T));
    std::memcpy(writes_.Translate(address, sizeof(T)), &value, sizeof(T));
  }

  char* Shared(uint32_t offset, uint32_t size, bool writes) {
    if (rehearsing_) CheckShared(offset, size, writes);
    return shared_.data() + offset;
  }

  std::suspend_always Barrier(int line) {
    threads_[thread_].barrier = line;
    return {};
  }

  void* Frame(size_t size);

 private:
  struct ThreadSlot {
    GpuThread state;
    int barrier = 0;  // The line that it waits at, or 0 once it has ended.
    std::vector<std::max_align_t> frame;
  };

  // A phase is a block's time between two barriers.
  struct Touch {
    uint32_t phase = 0;
    uint32_t thread = 0;
  };

  struct SharedByte {
    Touch written;
    Touch first_read;
  };

  void RunBlocks(bool rehearsing);
  void RunBlock();
  bool AllWait() const;
  void CheckShared(uint32_t offset, uint32_t size, bool writes);

  // NOLINTNEXTLINE(readability-identifier-naming)
  static inline constinit thread_local Grid* running_ = nullptr;

  const KernelProgram& program_;
  const uint32_t blocks_;
  std::vector<char> parameter_;
  KernelMemory reads_;
  KernelMemory writes_;
  std::vector<ThreadSlot> threads_;
  std::vector<char> shared_;
  std::vector<SharedByte> shared_log_;

  bool rehearsing_ = true;
  uint32_t block_ = 0;
  uint32_t thread_ = 0;
  uint32_t phase_ = 0;
  uint32_t first_phase_of_block_ = 0;
};

}  // namespace tensorpipe_like::sim

#endif  // TESTS_CUDA_SIM_GRID_H_
