// Copies and fills.
#include <algorithm>
#include <cstring>

#include "tests/cuda/sim/entry_point.h"

namespace tensorpipe_like::sim {
namespace {

// One side of a copy.
struct Operand {
  CUdeviceptr address = 0;
  std::vector<Piece> pieces = {};  // None for memory that the driver never saw.
  bool pageable = false;

  // The bytes from `offset` to the end of their piece, `limit` at most.
  std::span<char> RunAt(size_t offset, size_t limit) const {
    for (const Piece& piece : pieces) {
      if (offset < piece.size) {
        return {piece.data() + offset, std::min(piece.size - offset, limit)};
      }
      offset -= piece.size;
    }
    return {reinterpret_cast<char*>(address + offset), limit};
  }
};

bool MayAccess(const Region& region, int device, bool writes) {
  if (region.kind == MemoryKind::kPool) return region.device == device;
  if (region.kind != MemoryKind::kMapped) return true;
  const CUmemAccess_flags rights = region.rights[device];
  return rights == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ||
         (rights == CU_MEM_ACCESS_FLAGS_PROT_READ && !writes);
}

// Looks the operand's address up, as `device` sees it.
CUresult Resolve(const Driver& driver, size_t size, int device, bool writes,
                 Operand& operand) {
  const std::shared_ptr<Region> first = driver.memory.Find(operand.address);
  if (first == nullptr) {
    if (driver.memory.IsDeviceAddress(operand.address)) {
      ReportInCall("use after free: nothing is at this device address");
    }
    operand.pageable = true;
    return operand.address == 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
  }
  operand.pieces = driver.memory.Resolve(operand.address, size);
  operand.pageable = first->kind == MemoryKind::kPinned && !first->portable &&
                     first->device != device;
  for (const Piece& piece : operand.pieces) {
    if (!MayAccess(*piece.region, device, writes)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return operand.pieces.empty() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult SubmitCopy(Driver& driver, Stream& stream, Operand to, int to_device,
                    Operand from, int from_device, size_t size) {
  if (size == 0) return CUDA_SUCCESS;
  SIM_RETURN_IF_ERROR(Resolve(driver, size, to_device, /*writes=*/true, to));
  SIM_RETURN_IF_ERROR(
      Resolve(driver, size, from_device, /*writes=*/false, from));
  if (to.address < from.address + size && from.address < to.address + size) {
    ReportInCall("the source and the target overlap");
  }
  ++driver.stats.engine_copies;
  auto run = [to, from, size] {
    for (size_t done = 0; done < size;) {
      const std::span<char> target = to.RunAt(done, size - done);
      const std::span<char> source = from.RunAt(done, target.size());
      std::memcpy(target.data(), source.data(), source.size());
      done += source.size();
    }
  };
  SIM_RETURN_IF_ERROR(
      driver.streams.Submit(stream, {Work::Kind::kCopy, std::move(run)},
                            {.reads = from.pieces, .writes = to.pieces}));
  if ((to.pageable || from.pageable) && stream.capture == nullptr) {
    ++driver.stats.pageable_copies;
    const Mark mark = driver.streams.MarkEnd(stream);
    driver.streams.engine().Await(mark.position);
    // A copy to a device may return when the data is merely staged.
    if (to.pageable) driver.streams.Observe(mark);
  }
  return CUDA_SUCCESS;
}

CUresult MemcpyAsync(Driver& driver, CUdeviceptr to, CUdeviceptr from,
                     size_t size, CUstream handle) {
  std::shared_ptr<Stream> stream;
  SIM_RETURN_IF_ERROR(driver.FindGuardedStream(handle, stream));
  return SubmitCopy(driver, *stream, {to}, stream->device, {from},
                    stream->device, size);
}

// It needs no peer access: a real driver then goes through the host.
CUresult MemcpyPeerAsync(Driver& driver, CUdeviceptr to, CUcontext to_handle,
                         CUdeviceptr from, CUcontext from_handle, size_t size,
                         CUstream handle) {
  std::shared_ptr<Stream> stream;
  SIM_RETURN_IF_ERROR(driver.FindGuardedStream(handle, stream));
  const Context* to_context = driver.FindContext(to_handle);
  const Context* from_context = driver.FindContext(from_handle);
  if (to_context == nullptr || from_context == nullptr) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  for (const auto& [address, context] :
       {std::pair(to, to_context), std::pair(from, from_context)}) {
    const std::shared_ptr<Region> region = driver.memory.Find(address);
    if (region != nullptr && region->kind == MemoryKind::kDevice &&
        region->device != context->device) {
      ReportInCall("the memory is not of the context that is named for it");
    }
  }
  return SubmitCopy(driver, *stream, {to}, to_context->device, {from},
                    from_context->device, size);
}

CUresult MemsetD8Async(Driver& driver, CUdeviceptr address, unsigned char value,
                       size_t size, CUstream handle) {
  std::shared_ptr<Stream> stream;
  SIM_RETURN_IF_ERROR(driver.FindGuardedStream(handle, stream));
  if (size == 0) return CUDA_SUCCESS;
  Operand to = {address};
  SIM_RETURN_IF_ERROR(
      Resolve(driver, size, stream->device, /*writes=*/true, to));
  if (to.pageable) return CUDA_ERROR_INVALID_VALUE;
  auto run = [pieces = to.pieces, value] {
    for (const Piece& piece : pieces) {
      std::memset(piece.data(), value, piece.size);
    }
  };
  return driver.streams.Submit(*stream, {.run = std::move(run)},
                               {.writes = to.pieces});
}

}  // namespace

std::vector<EntryPoint> CopyEntryPoints() {
  return {
      SIM_ENTRY_POINT(MemcpyAsync),
      SIM_ENTRY_POINT(MemcpyPeerAsync),
      SIM_ENTRY_POINT(MemsetD8Async),
  };
}

}  // namespace tensorpipe_like::sim
