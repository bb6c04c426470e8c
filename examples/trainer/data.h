// Generated data: y = sin(3 x0) + x1 x2 + x3 / 2 + noise, for x in [-1, 1]^4.
// The noise has a variance of 0.01, so no model's loss can be far below that.
#ifndef EXAMPLES_TRAINER_DATA_H_
#define EXAMPLES_TRAINER_DATA_H_

#include <array>
#include <cstdint>
#include <vector>

namespace programs {

inline constexpr int kInputs = 4;

struct Example {
  std::array<float, kInputs> x;
  float y;
};

using Batch = std::vector<Example>;

// The same in every process, so that only `number`, from 1, has to be sent.
Batch TrainingBatch(int64_t number);

// Examples that are in no training batch.
Batch ValidationBatch();

}  // namespace programs

#endif  // EXAMPLES_TRAINER_DATA_H_
