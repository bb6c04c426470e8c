// Adam hides a gradient's scale, so a falling loss does not prove it right.

#include <cmath>

#include "examples/trainer/data.h"
#include "examples/trainer/network.h"
#include "gtest/gtest.h"

namespace programs {
namespace {

TEST(TrainerNetworkTest, GradientIsTheSlopeOfTheLoss) {
  constexpr float kNudge = 1.0F / 256;
  const Network network(5);
  const Batch batch = TrainingBatch(1);
  Values parameters(network.size());
  for (int i = 0; i < network.size(); ++i) {
    parameters[i] = std::sin(static_cast<float>(i + 1));
  }

  const Values gradient = network.Gradient(parameters, batch);
  for (int i = 0; i < network.size(); ++i) {
    Values above = parameters;
    Values below = parameters;
    above[i] += kNudge;
    below[i] -= kNudge;
    const double rise = network.Loss(above, batch) - network.Loss(below, batch);
    EXPECT_NEAR(gradient[i], rise / (2 * kNudge), 1e-3) << "parameter " << i;
  }
}

TEST(TrainerNetworkTest, PartsCoverTheParametersOnce) {
  const Network network(5);
  int64_t covered = 0;
  for (const Network::Part& part : network.Parts()) {
    EXPECT_EQ(part.offset, covered) << part.name;
    int64_t elements = 1;
    for (const int64_t size : part.shape) elements *= size;
    covered += elements;
  }
  EXPECT_EQ(covered, network.size());
}

}  // namespace
}  // namespace programs
