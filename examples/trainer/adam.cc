#include "examples/trainer/adam.h"

#include <cmath>
#include <cstddef>

namespace programs {
namespace {

constexpr float kInitialRate = 0.15F;
constexpr float kStepsToHalfRate = 200;
constexpr float kBeta1 = 0.9F;
constexpr float kBeta2 = 0.999F;
constexpr float kEpsilon = 1e-8F;

}  // namespace

void Adam::Step(const Values& gradient, Values& parameters) {
  const auto step = static_cast<float>(++steps_);
  const float rate =
      kInitialRate / (1 + std::pow(step / kStepsToHalfRate, 2.0F));
  const float correction1 = 1 - std::pow(kBeta1, step);
  const float correction2 = 1 - std::pow(kBeta2, step);
  for (size_t i = 0; i < parameters.size(); ++i) {
    mean_[i] = std::lerp(gradient[i], mean_[i], kBeta1);
    mean_square_[i] =
        std::lerp(gradient[i] * gradient[i], mean_square_[i], kBeta2);
    parameters[i] -= rate * (mean_[i] / correction1) /
                     (std::sqrt(mean_square_[i] / correction2) + kEpsilon);
  }
}

}  // namespace programs
