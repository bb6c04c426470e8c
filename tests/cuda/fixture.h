// What the CUDA tests of the library share. The local side sends and the peer
// receives, unless a test says otherwise.
#ifndef TESTS_CUDA_FIXTURE_H_
#define TESTS_CUDA_FIXTURE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "gtest/gtest.h"
#include "tensorpipe_like/tensorpipe_like.h"
#include "tests/cuda/user_side.h"
#include "tests/support/connect.h"
#include "tests/support/status.h"
#include "tests/support/test_buffer.h"
#include "tests/support/two_sides.h"

// A peer exists only if its parent did not skip. It must not ask again, since
// asking initialises CUDA.
#define TPL_SKIP_UNLESS(condition, need)                         \
  do {                                                           \
    if (IsPeerProcess() || (condition)) break;                   \
    if (Simulator() != nullptr) FAIL() << "It needs " << (need); \
    GTEST_SKIP() << "It needs " << (need);                       \
  } while (false)
#define SKIP_WITHOUT_SIMULATOR() \
  TPL_SKIP_UNLESS(Simulator() != nullptr, "the simulated driver's controls")
#define SKIP_WITHOUT_TWO_GPUS() TPL_SKIP_UNLESS(GpuCount() >= 2, "two GPUs")

namespace tensorpipe_like::test {

// Too large to ride with its descriptor, and no multiple of anything.
inline constexpr size_t kBulkBytes = 300 * kKiB + 3;

class CudaTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!IsPeerProcess()) SKIP_WITHOUT_CUDA();
  }
};

// One side's context, and its pipe to the other side. Both sides make and
// destroy theirs together.
class End {
 public:
  explicit End(Side& side, PathPolicy paths = {});
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End();

  const Context& context() const { return context_; }
  const Pipe& pipe() const { return pipe_; }

  // Another pipe between the two contexts.
  Pipe Connect() const;

  // Moves one side's buffer to the other's, and checks it there. Both sides
  // have finished when it returns.
  void Transfer(const GpuBuffer& buffer, uint64_t seed) const {
    Transfer(pipe_, buffer, seed);
  }
  void Transfer(const Pipe& pipe, const GpuBuffer& buffer, uint64_t seed) const;

  // From the local side to the peer, as this side knows it.
  TrafficInfo Traffic() const;

  // Whether all tensors so far took `channel`, or none if that is empty.
  testing::AssertionResult UsedOnly(const std::string& channel) const;

  // Why the channel is not usable, or nothing.
  std::string Refusal(std::string_view channel) const;

 private:
  Side& side_;
  const PathPolicy paths_;
  Context context_;
  Pipe pipe_;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_CUDA_FIXTURE_H_
