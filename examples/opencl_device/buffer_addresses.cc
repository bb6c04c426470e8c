#include "examples/opencl_device/buffer_addresses.h"

#include <sys/mman.h>

#include <cerrno>
#include <iterator>
#include <utility>

#include "tensorpipe_like/errors.h"

namespace opencl {

absl::StatusOr<std::shared_ptr<void>> BufferAddresses::Assign(
    Owned<cl_mem> buffer) {
  size_t size = 0;
  TPL_RETURN_IF_ERROR(OPENCL_CALL(clGetMemObjectInfo, buffer.get(), CL_MEM_SIZE,
                                  sizeof(size), &size, nullptr));
  void* const start = mmap(nullptr, size, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return tensorpipe_like::ErrnoError(errno, "mmap");
  std::shared_ptr<void> owner(start,
                              [self = shared_from_this(), size](void* range) {
                                // First, or another buffer could get the range.
                                self->Forget(range);
                                munmap(range, size);
                              });
  const std::lock_guard lock(mutex_);
  ranges_[reinterpret_cast<uintptr_t>(start)] = {std::move(buffer), size};
  return owner;
}

absl::StatusOr<Place> BufferAddresses::Find(const void* address) const {
  const auto number = reinterpret_cast<uintptr_t>(address);
  const std::lock_guard lock(mutex_);
  if (const auto next = ranges_.upper_bound(number); next != ranges_.begin()) {
    const auto& [start, range] = *std::prev(next);
    if (number - start < range.size) {
      return Place{range.buffer.get(), number - start, range.size};
    }
  }
  return absl::InvalidArgumentError("its data is not in an OpenCL buffer");
}

void BufferAddresses::Forget(void* start) {
  // The buffer goes after the lock, which the library's loop must not wait for.
  decltype(ranges_)::node_type range;
  const std::lock_guard lock(mutex_);
  range = ranges_.extract(reinterpret_cast<uintptr_t>(start));
}

}  // namespace opencl
