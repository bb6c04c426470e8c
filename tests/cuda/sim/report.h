#ifndef TESTS_CUDA_SIM_REPORT_H_
#define TESTS_CUDA_SIM_REPORT_H_

#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/cuda/sim/control.h"

namespace tensorpipe_like::sim {

// For what a GPU leaves undefined, or lets pass only by luck. It aborts, so
// that no test can overlook it and a debugger stops in the guilty call.
[[noreturn]] inline void Report(const std::string& problem) {
  std::fprintf(stderr, "%s%s\n", kReportPrefix, problem.c_str());
  std::abort();
}

}  // namespace tensorpipe_like::sim

#endif  // TESTS_CUDA_SIM_REPORT_H_
