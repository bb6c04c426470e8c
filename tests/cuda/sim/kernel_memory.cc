#include "tests/cuda/sim/kernel_memory.h"

#include <bit>
#include <string>

#include "tests/cuda/sim/driver.h"

namespace tensorpipe_like::sim {
namespace {

constexpr size_t kMaxRangesPerRegion = 64;

}  // namespace

CUmemAccess_flags KernelRights(const Driver& driver, const Region& region,
                               int device) {
  if (region.kind == MemoryKind::kMapped) return region.rights[device];
  const bool reaches = region.device == device || region.portable ||
                       region.kind == MemoryKind::kManaged ||
                       (region.kind == MemoryKind::kDevice &&
                        driver.contexts[device].peers[region.device]);
  return reaches ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                 : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

void KernelMemory::Admit(CUdeviceptr address, size_t size) {
  const auto report = [&](const char* problem) {
    ReportInCall(std::string(problem) + ": a kernel on device " +
                 std::to_string(device_) + (writes_ ? " writes " : " reads ") +
                 std::to_string(size) + " bytes at address " +
                 std::to_string(address));
  };
  if (address % size != 0) report("misaligned access");
  const std::shared_ptr<Region> region = driver_.memory.Find(address);
  if (region == nullptr || size > region->end() - address)
    report("out of bounds");
  const CUmemAccess_flags rights = KernelRights(driver_, *region, device_);
  if (rights == CU_MEM_ACCESS_FLAGS_PROT_NONE ||
      (writes_ && rights == CU_MEM_ACCESS_FLAGS_PROT_READ)) {
    report("no access rights");
  }
  regions_.emplace(region->end(), region);
  Recall(address, size);
}

void KernelMemory::Recall(CUdeviceptr address, size_t size) {
  if (const auto found = regions_.upper_bound(address);
      found != regions_.end()) {
    window_begin_ = found->second->address;
    window_end_ = found->first;
    window_data_ = found->second->storage->data();
  }
  if (!InWindow(address, size)) {
    Report("kernels whose addresses depend on their data are not simulated");
  }
}

std::vector<Piece> KernelMemory::TakeFootprint() {
  std::vector<Piece> pieces;
  size_t in_region = 0;
  // Regions start at multiples of 64, so no word of bits belongs to two.
  const auto add = [&](CUdeviceptr address, size_t size) {
    if (pieces.empty() || address >= pieces.back().region->end()) {
      const std::shared_ptr<Region>& region =
          regions_.upper_bound(address)->second;
      pieces.push_back({region, address - region->address, size});
      in_region = 1;
      return;
    }
    Piece& last = pieces.back();
    const size_t offset = address - last.region->address;
    if (offset == last.offset + last.size) {
      last.size += size;
    } else if (++in_region <= kMaxRangesPerRegion) {
      pieces.push_back({last.region, offset, size});
    }
  };
  for (const auto& [page, words] : touched_) {
    CUdeviceptr address = page * kPageBytes;
    for (uint64_t bits : words) {
      while (bits != 0) {
        const int first = std::countr_zero(bits);
        add(address + first, std::countr_one(bits >> first));
        bits &= bits + (uint64_t{1} << first);
      }
      address += 64;
    }
  }
  touched_.clear();
  recent_ = {};
  return pieces;
}

}  // namespace tensorpipe_like::sim
