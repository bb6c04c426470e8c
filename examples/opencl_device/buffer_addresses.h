#ifndef EXAMPLES_OPENCL_DEVICE_BUFFER_ADDRESSES_H_
#define EXAMPLES_OPENCL_DEVICE_BUFFER_ADDRESSES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "examples/opencl_device/calls.h"

namespace opencl {

// A byte of a buffer. It borrows the buffer.
struct Place {
  cl_mem buffer = nullptr;
  size_t offset = 0;
  size_t buffer_size = 0;
};

// The library adds offsets to a tensor's `data`, which a cl_mem cannot take. So
// each buffer gets a range of addresses. They are reserved, so that nothing
// else has them, and inaccessible, so that a stray access on the host faults.
// An accelerator whose memory has addresses needs none of this.
//
// Thread-safe. It must be owned by a shared_ptr.
class BufferAddresses : public std::enable_shared_from_this<BufferAddresses> {
 public:
  // Gives the buffer's first address. The result holds the buffer and the
  // range.
  absl::StatusOr<std::shared_ptr<void>> Assign(Owned<cl_mem> buffer);

  // kInvalidArgument for an address in no range.
  absl::StatusOr<Place> Find(const void* address) const;

 private:
  struct Range {
    Owned<cl_mem> buffer;
    size_t size = 0;
  };

  void Forget(void* start);

  mutable std::mutex mutex_;
  std::map<uintptr_t, Range> ranges_;  // By their starts.
};

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_DEVICE_BUFFER_ADDRESSES_H_
