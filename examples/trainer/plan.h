#ifndef EXAMPLES_TRAINER_PLAN_H_
#define EXAMPLES_TRAINER_PLAN_H_

#include <cstdint>

namespace programs {

inline constexpr int kMaxWidth = 1 << 16;

// What to train, and how. Only the server is told: a worker needs no settings.
struct Plan {
  // The number of the batch that is `index`th in `step`. Both count from 0.
  int64_t BatchOf(int step, int index) const {
    return int64_t{step} * batches + index + 1;
  }

  int width = 32;
  int steps = 500;
  int batches = 8;  // Of each step.
  int report_every = 50;
  int workers = 2;  // The first step waits until so many have joined.
};

}  // namespace programs

#endif  // EXAMPLES_TRAINER_PLAN_H_
