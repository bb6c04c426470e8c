#ifndef TESTS_CUDA_NEW_PROCESS_H_
#define TESTS_CUDA_NEW_PROCESS_H_

#include <functional>

#include "tests/support/two_sides.h"

namespace tensorpipe_like::test {

// Runs `body` in a process that has not used CUDA: a driver reads its
// environment only once, and never forgets cuInit(). Once in a test at most.
inline void InNewProcess(const Environment& environment,
                         const std::function<void()>& body) {
  RunTwoSides([](Side&) {}, [&body](Side&) { body(); },
              {.peer_environment = environment});
}

}  // namespace tensorpipe_like::test

#endif  // TESTS_CUDA_NEW_PROCESS_H_
