#ifndef TESTS_CUDA_SIM_KERNEL_MEMORY_H_
#define TESTS_CUDA_SIM_KERNEL_MEMORY_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "tests/cuda/sim/address_space.h"

namespace tensorpipe_like::sim {

struct Driver;

// What the kernels of `device` may do with a region.
CUmemAccess_flags KernelRights(const Driver& driver, const Region& region,
                               int device);

// The global memory that one launch reads, or that it writes. The rehearsal
// finds out what that is, with the driver's lock held. The real run needs none.
class KernelMemory {
 public:
  KernelMemory(const Driver& driver, int device, bool writes)
      : driver_(driver), device_(device), writes_(writes) {}

  // Reports an access that a GPU would fault on, or that overruns its
  // allocation. `size` is a power of two, up to 16.
  void Rehearse(CUdeviceptr address, size_t size) {
    if (address % size != 0 || !InWindow(address, size)) Admit(address, size);
    const uint64_t page = address / kPageBytes;
    Recent& recent = recent_[(page ^ page >> 6) % kRecentPages];
    if (recent.page != page) recent = {page, touched_[page].data()};
    recent.bits[address % kPageBytes / 64] |= ((uint64_t{1} << size) - 1)
                                              << address % 64;
  }

  // Ends the rehearsal, and gives the exact ranges that it touched: the first
  // few of each region, since an access log has little room.
  std::vector<Piece> TakeFootprint();

  char* Translate(CUdeviceptr address, size_t size) {
    if (!InWindow(address, size)) Recall(address, size);
    return window_data_ + (address - window_begin_);
  }

 private:
  static constexpr size_t kPageBytes = 4096;
  static constexpr size_t kRecentPages = 64;

  struct Recent {
    uint64_t page = UINT64_MAX;
    uint64_t* bits = nullptr;
  };

  bool InWindow(CUdeviceptr address, size_t size) const {
    return address >= window_begin_ && address < window_end_ &&
           size <= window_end_ - address;
  }

  // Each moves the window to the access's region.
  void Admit(CUdeviceptr address, size_t size);
  void Recall(CUdeviceptr address, size_t size);

  const Driver& driver_;
  const int device_;
  const bool writes_;
  std::map<CUdeviceptr, std::shared_ptr<Region>> regions_;  // By their end.

  // The region of the latest access.
  CUdeviceptr window_begin_ = 0;
  CUdeviceptr window_end_ = 0;
  char* window_data_ = nullptr;

  // A bit for each byte, by page.
  std::map<uint64_t, std::array<uint64_t, kPageBytes / 64>> touched_;
  std::array<Recent, kRecentPages> recent_;
};

}  // namespace tensorpipe_like::sim

#endif  // TESTS_CUDA_SIM_KERNEL_MEMORY_H_
