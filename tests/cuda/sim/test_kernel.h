// A kernel that only the simulated driver has, to show what it catches. Each
// thread loads a word, and they store the words in reverse by way of shared
// memory.
#ifndef TESTS_CUDA_SIM_TEST_KERNEL_H_
#define TESTS_CUDA_SIM_TEST_KERNEL_H_

#include <cstdint>

namespace tensorpipe_like::sim {

inline constexpr char kReverseKernel[] = "tpl_sim_reverse";
inline constexpr uint32_t kReverseThreads = 64;

struct ReverseParameter {
  enum class Mistake { kNone, kNoBarrier, kEarlyExit, kNoSharedStore };

  uint64_t to = 0;
  uint64_t from = 0;
  Mistake mistake = Mistake::kNone;
};

// What a fatbin starts with. The simulator looks no further.
inline constexpr uint32_t kFatbinMagic = 0xba55ed50;

}  // namespace tensorpipe_like::sim

#endif  // TESTS_CUDA_SIM_TEST_KERNEL_H_
