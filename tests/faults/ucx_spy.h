// A library that TPL_UCX_LIBRARY can name. It passes every call on to UCX, and
// counts some. It also says that UCX takes CUDA memory, and refuses such a
// send.
#ifndef TESTS_FAULTS_UCX_SPY_H_
#define TESTS_FAULTS_UCX_SPY_H_

#include <atomic>

namespace tensorpipe_like::test {

struct UcxCounts {
  std::atomic<int> registrations = 0;
  std::atomic<int> deregistrations = 0;
  std::atomic<int> sends = 0;
  std::atomic<int> registered_sends = 0;
  std::atomic<const void*> last_sent = nullptr;
  std::atomic<int> sends_with_a_gpu_current = 0;
  std::atomic<int> endpoints_that_handle_errors = 0;
  std::atomic<int> endpoints_closed_by_force = 0;
  std::atomic<int> workers_destroyed = 0;

  // For the test to set: sends succeed, and go nowhere.
  std::atomic<bool> swallows = false;
};

// The spy's own UcxCounts.
inline constexpr char kUcxCountsSymbol[] = "tpl_ucx_counts";

}  // namespace tensorpipe_like::test

#endif  // TESTS_FAULTS_UCX_SPY_H_
