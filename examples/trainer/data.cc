#include "examples/trainer/data.h"

#include <cmath>
#include <random>

namespace programs {
namespace {

Batch Generate(int64_t seed, int size) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> input(-1, 1);
  std::normal_distribution<float> noise(0, 0.1F);
  Batch batch(size);
  for (auto& [x, y] : batch) {
    for (float& value : x) value = input(random);
    y = std::sin(3 * x[0]) + x[1] * x[2] + x[3] / 2 + noise(random);
  }
  return batch;
}

}  // namespace

Batch TrainingBatch(int64_t number) { return Generate(number, /*size=*/16); }

Batch ValidationBatch() { return Generate(/*seed=*/0, /*size=*/512); }

}  // namespace programs
