#include "tensorpipe_like/cuda/mappings.h"

#include "tensorpipe_like/status_macros.h"

namespace tensorpipe_like::cuda {
namespace {

// The allocation or VMM mapping that holds `address`. Empty if there is none.
absl::StatusOr<AddressRange> MappingAt(const Driver& driver,
                                       CUdeviceptr address) {
  CUdeviceptr base = 0;
  size_t size = 0;
  const CUresult result = driver.MemGetAddressRange(&base, &size, address);
  if (result == CUDA_ERROR_NOT_FOUND || result == CUDA_ERROR_INVALID_VALUE) {
    return AddressRange();
  }
  TPL_RETURN_IF_ERROR(driver.ToStatus(result, "cuMemGetAddressRange"));
  return AddressRange{base, base + size};
}

bool KernelsMayTouch(const Driver& driver, CUdeviceptr address, bool writes) {
  CUdeviceptr alias = 0;
  unsigned rights = 0;
  const unsigned needed = writes ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE
                                 : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ;
  return driver.PointerGetAttribute(&alias, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                    address) == CUDA_SUCCESS &&
         alias == address &&
         driver.PointerGetAttribute(&rights, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS,
                                    address) == CUDA_SUCCESS &&
         (rights & needed) == needed;
}

}  // namespace

absl::StatusOr<bool> IsMapped(const Driver& driver, AddressRange range) {
  while (range.begin < range.end) {
    TPL_ASSIGN_OR_RETURN(const AddressRange mapping,
                         MappingAt(driver, range.begin));
    if (mapping.end <= range.begin) return false;
    range.begin = mapping.end;
  }
  return true;
}

bool ReachChecker::Reaches(AddressRange range) {
  if (last_reached_.Contains(range)) return true;
  while (range.begin < range.end) {
    if (!KernelsMayTouch(driver_, range.begin, writes_)) return false;
    const AddressRange mapping =
        MappingAt(driver_, range.begin).value_or(AddressRange());
    if (mapping.end <= range.begin) return false;
    last_reached_ = mapping;
    range.begin = mapping.end;
  }
  return true;
}

}  // namespace tensorpipe_like::cuda
