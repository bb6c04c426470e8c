// Memory on any device that a test can fill and check, by the public API alone.
// A device that fails to allocate or copy ends the process with the reason.
#ifndef TESTS_SUPPORT_TEST_BUFFER_H_
#define TESTS_SUPPORT_TEST_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "tensorpipe_like/context.h"
#include "tensorpipe_like/device.h"
#include "tensorpipe_like/message.h"
#include "tensorpipe_like/tensor_view.h"

namespace tensorpipe_like::test {

inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kGiB = size_t{1} << 30;

// What a buffer holds until it is filled.
inline constexpr uint64_t kBlankSeed = 0xb1a2c;

class PatternAccess;

// Bytes with a canary on each side. Copies refer to the same memory.
class TestBuffer {
 public:
  char* data() const { return data_; }
  size_t size() const { return size_; }

  // All of it, or a part, as plain bytes.
  TensorView view() const { return view(0, size_); }
  TensorView view(size_t offset, size_t size) const {
    return TensorView::Bytes(data_ + offset, size, device_);
  }
  Tensor tensor(std::string name = {}) const {
    return {.name = std::move(name), .view = view()};
  }

  // The bytes have landed when it returns.
  void Fill(uint64_t seed) const;

  // All of its bytes.
  void Write(const std::string& bytes) const;
  std::string Read() const;

  // OK if it holds this pattern, and both canaries are intact.
  absl::Status Holds(uint64_t seed) const;

 private:
  friend class TestMemory;

  std::shared_ptr<PatternAccess> access_;
  std::shared_ptr<void> allocation_;
  Device device_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

// Whether a buffer is from Context::Allocate(), and large enough to be shared.
enum class Sharing { kPrivate, kShared };

// Makes buffers on one device. Its copies use a queue of their own, and are not
// ordered with any stream. Thread-safe.
class TestMemory {
 public:
  // `context` must outlive this object, but not its buffers.
  explicit TestMemory(const Context& context, Device device = {},
                      Sharing sharing = Sharing::kPrivate);

  Device device() const { return device_; }

  // The data begins `misalignment` bytes after a multiple of 64.
  TestBuffer New(size_t size, uint64_t seed = kBlankSeed,
                 size_t misalignment = 0) const;

  // Likewise, in memory that `sharer` can share, if that context is not empty.
  TestBuffer NewSharedBy(const Context& sharer, size_t size,
                         uint64_t seed = kBlankSeed,
                         size_t misalignment = 0) const;

  // For any view on this device, such as one that Receive() allocated. The
  // view's first byte is the pattern's byte `position`.
  void Fill(const TensorView& view, uint64_t seed, size_t position = 0) const;
  absl::Status Holds(const TensorView& view, uint64_t seed,
                     size_t position = 0) const;

 private:
  const Context& context_;
  Device device_;
  Sharing sharing_;
  std::shared_ptr<PatternAccess> access_;
};

// OK if cuda:0 can be used, else why not. It initialises CUDA.
absl::Status CudaAvailability();

// See sim::Control. It does nothing on a real driver.
void AllowStaleGpuReads(bool allow);

// Whether TPL_TEST_REQUIRE_CUDA is set.
bool CudaIsRequired();

// Ends a test or its SetUp() where CUDA is unavailable: it is skipped, or it
// fails if CudaIsRequired().
#define SKIP_WITHOUT_CUDA()                                                \
  do {                                                                     \
    const absl::Status cuda = ::tensorpipe_like::test::CudaAvailability(); \
    if (cuda.ok()) break;                                                  \
    if (::tensorpipe_like::test::CudaIsRequired()) {                       \
      FAIL() << "TPL_TEST_REQUIRE_CUDA is set, but: " << cuda;             \
    }                                                                      \
    GTEST_SKIP() << "CUDA is unavailable: " << cuda;                       \
  } while (false)

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_TEST_BUFFER_H_
