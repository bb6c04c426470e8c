// Virtual memory management, and sharing by file descriptor.
#include <fcntl.h>

#include <iterator>
#include <span>

#include "tests/cuda/sim/entry_point.h"

namespace tensorpipe_like::sim {
namespace {

constexpr size_t kGranularity = size_t{2} << 20;

bool IsWholeGranules(size_t size) {
  return size > 0 && size % kGranularity == 0;
}

CUresult CheckLocation(const Driver& driver, const CUmemLocation& location) {
  if (!driver.machine.has_vmm()) return CUDA_ERROR_NOT_SUPPORTED;
  if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return driver.machine.HasDevice(location.id) ? CUDA_SUCCESS
                                               : CUDA_ERROR_INVALID_DEVICE;
}

CUresult CheckProperties(const Driver& driver,
                         const CUmemAllocationProp& properties) {
  if (properties.type != CU_MEM_ALLOCATION_TYPE_PINNED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CheckLocation(driver, properties.location);
}

// Nothing unless the range is made of whole mappings.
std::vector<Piece> WholeMappings(const Driver& driver, CUdeviceptr address,
                                 size_t size) {
  std::vector<Piece> pieces = driver.memory.Resolve(address, size);
  for (const Piece& piece : pieces) {
    if (piece.region->kind != MemoryKind::kMapped ||
        piece.size != piece.region->storage->size()) {
      return {};
    }
  }
  return pieces;
}

CUresult MemGetAllocationGranularity(
    Driver& driver, size_t* granularity, const CUmemAllocationProp* properties,
    CUmemAllocationGranularity_flags /*option*/) {
  SIM_RETURN_IF_ERROR(CheckProperties(driver, *properties));
  *granularity = kGranularity;
  return CUDA_SUCCESS;
}

CUresult MemCreate(Driver& driver, CUmemGenericAllocationHandle* handle,
                   size_t size, const CUmemAllocationProp* properties,
                   uint64_t flags) {
  SIM_RETURN_IF_ERROR(CheckProperties(driver, *properties));
  if (flags != 0 || !IsWholeGranules(size)) return CUDA_ERROR_INVALID_VALUE;
  const int device = properties->location.id;
  const int board = driver.machine.BoardOf(device);
  const bool exportable = (properties->requestedHandleTypes &
                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
  std::shared_ptr<Storage> storage = driver.Unlocked([&] {
    return exportable ? Storage::CreateShareable(size, board)
                      : Storage::CreatePrivate(size);
  });
  if (storage == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle =
      driver.vmm_allocations.Add({std::move(storage), device, exportable});
  return CUDA_SUCCESS;
}

CUresult MemRelease(Driver& driver, CUmemGenericAllocationHandle handle) {
  driver.vmm_allocations.Remove(handle);
  return CUDA_SUCCESS;
}

CUresult MemExportToShareableHandle(Driver& driver, void* shareable,
                                    CUmemGenericAllocationHandle handle,
                                    CUmemAllocationHandleType type,
                                    uint64_t flags) {
  const VmmAllocation& allocation = driver.vmm_allocations.Get(handle);
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags != 0 ||
      !allocation.exportable) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const int fd = fcntl(allocation.storage->fd(), F_DUPFD_CLOEXEC, 0);
  if (fd < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  *static_cast<int*>(shareable) = fd;
  return CUDA_SUCCESS;
}

CUresult MemImportFromShareableHandle(Driver& driver,
                                      CUmemGenericAllocationHandle* handle,
                                      void* shareable,
                                      CUmemAllocationHandleType type) {
  if (!driver.machine.has_vmm()) return CUDA_ERROR_NOT_SUPPORTED;
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  std::shared_ptr<Storage> storage =
      Storage::Import(static_cast<int>(reinterpret_cast<intptr_t>(shareable)));
  if (storage == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const std::optional<int> device = driver.machine.OrdinalOf(storage->board());
  if (!device) return CUDA_ERROR_INVALID_DEVICE;
  *handle = driver.vmm_allocations.Add({std::move(storage), *device});
  return CUDA_SUCCESS;
}

CUresult MemAddressReserve(Driver& driver, CUdeviceptr* address, size_t size,
                           size_t alignment, CUdeviceptr /*hint*/,
                           uint64_t flags) {
  if (!driver.machine.has_vmm()) return CUDA_ERROR_NOT_SUPPORTED;
  if (flags != 0 || !IsWholeGranules(size) ||
      (alignment & (alignment - 1)) != 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *address = driver.memory.Reserve(size, std::max(alignment, kGranularity));
  if (*address == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  driver.vmm_reservations[*address] = size;
  return CUDA_SUCCESS;
}

CUresult MemAddressFree(Driver& driver, CUdeviceptr address, size_t size) {
  const auto found = driver.vmm_reservations.find(address);
  if (found == driver.vmm_reservations.end() || found->second != size) {
    ReportInCall("no such reservation");
  }
  if (driver.memory.HasRegionIn(address, size)) {
    ReportInCall("the range is still mapped");
  }
  driver.vmm_reservations.erase(found);
  driver.memory.Unreserve(address);
  return CUDA_SUCCESS;
}

CUresult MemMap(Driver& driver, CUdeviceptr address, size_t size, size_t offset,
                CUmemGenericAllocationHandle handle, uint64_t flags) {
  const VmmAllocation& allocation = driver.vmm_allocations.Get(handle);
  const auto after = driver.vmm_reservations.upper_bound(address);
  if (after == driver.vmm_reservations.begin()) return CUDA_ERROR_INVALID_VALUE;
  const auto [reserved_address, reserved_size] = *std::prev(after);
  if (flags != 0 || offset != 0 || address % kGranularity != 0 ||
      size != allocation.storage->size() ||
      address + size > reserved_address + reserved_size ||
      driver.memory.HasRegionIn(address, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  driver.memory.Insert({.kind = MemoryKind::kMapped,
                        .device = allocation.device,
                        .address = address,
                        .storage = allocation.storage});
  return CUDA_SUCCESS;
}

CUresult MemUnmap(Driver& driver, CUdeviceptr address, size_t size) {
  const std::vector<Piece> mappings = WholeMappings(driver, address, size);
  if (mappings.empty()) ReportInCall("the range is not made of whole mappings");
  for (const Piece& mapping : mappings) driver.RemoveRegion(*mapping.region);
  ++driver.stats.blocking_frees;
  for (int device = 0; device < driver.machine.device_count(); ++device) {
    if (mappings[0].region->rights[device] != CU_MEM_ACCESS_FLAGS_PROT_NONE) {
      driver.streams.Drain(device);
    }
  }
  return CUDA_SUCCESS;
}

CUresult MemSetAccess(Driver& driver, CUdeviceptr address, size_t size,
                      const CUmemAccessDesc* grants, size_t count) {
  const std::vector<Piece> mappings = WholeMappings(driver, address, size);
  if (mappings.empty() || count == 0) return CUDA_ERROR_INVALID_VALUE;
  for (const CUmemAccessDesc& grant : std::span(grants, count)) {
    SIM_RETURN_IF_ERROR(CheckLocation(driver, grant.location));
    const int device = grant.location.id;
    for (const Piece& mapping : mappings) {
      Region& region = *mapping.region;
      if (device != region.device &&
          !driver.machine.CanAccessPeer(device, region.device)) {
        return CUDA_ERROR_INVALID_DEVICE;
      }
      region.rights[device] = grant.flags;
    }
  }
  return CUDA_SUCCESS;
}

}  // namespace

std::vector<EntryPoint> VmmEntryPoints() {
  return {
      SIM_ENTRY_POINT(MemGetAllocationGranularity),
      SIM_ENTRY_POINT(MemCreate),
      SIM_ENTRY_POINT(MemRelease),
      SIM_ENTRY_POINT(MemExportToShareableHandle),
      SIM_ENTRY_POINT(MemImportFromShareableHandle),
      SIM_ENTRY_POINT(MemAddressReserve),
      SIM_ENTRY_POINT(MemAddressFree),
      SIM_ENTRY_POINT(MemMap),
      SIM_ENTRY_POINT(MemUnmap),
      SIM_ENTRY_POINT(MemSetAccess),
  };
}

}  // namespace tensorpipe_like::sim
