#include "examples/trainer/network.h"

#include <cmath>
#include <random>

namespace programs {

Network::Network(int width)
    : width_(width),
      output_scale_(8 / static_cast<float>(width)),
      hidden_bias_(width * kInputs),
      output_weight_(hidden_bias_ + width),
      output_bias_(output_weight_ + width) {}

std::vector<Network::Part> Network::Parts() const {
  return {{"hidden.weight", {width_, kInputs}, 0},
          {"hidden.bias", {width_}, hidden_bias_},
          {"output.weight", {1, width_}, output_weight_},
          {"output.bias", {1}, output_bias_}};
}

Values Network::InitialParameters() const {
  std::mt19937 random;
  std::uniform_real_distribution<float> initial(-1, 1);
  Values parameters(size());
  for (int i = 0; i < output_weight_; ++i) parameters[i] = initial(random);
  return parameters;
}

float Network::Predict(const Values& parameters, const Example& example,
                       std::span<float> hidden) const {
  float output = 0;
  for (int unit = 0; unit < width_; ++unit) {
    float sum = parameters[hidden_bias_ + unit];
    for (int i = 0; i < kInputs; ++i) {
      sum += parameters[unit * kInputs + i] * example.x[i];
    }
    hidden[unit] = std::tanh(sum);
    output += parameters[output_weight_ + unit] * hidden[unit];
  }
  return output_scale_ * output + parameters[output_bias_];
}

double Network::Loss(const Values& parameters, const Batch& batch) const {
  std::vector<float> hidden(width_);
  double sum = 0;
  for (const Example& example : batch) {
    const double error = Predict(parameters, example, hidden) - example.y;
    sum += error * error;
  }
  return sum / static_cast<double>(batch.size());
}

Values Network::Gradient(const Values& parameters, const Batch& batch) const {
  std::vector<float> hidden(width_);
  Values gradient(size());
  for (const Example& example : batch) {
    // Each d_ is the derivative of the loss by that value of Predict().
    const float error = Predict(parameters, example, hidden) - example.y;
    const float d_result = 2 * error / static_cast<float>(batch.size());
    const float d_output = d_result * output_scale_;
    gradient[output_bias_] += d_result;
    for (int unit = 0; unit < width_; ++unit) {
      const float d_sum = d_output * parameters[output_weight_ + unit] *
                          (1 - hidden[unit] * hidden[unit]);
      gradient[output_weight_ + unit] += d_output * hidden[unit];
      gradient[hidden_bias_ + unit] += d_sum;
      for (int i = 0; i < kInputs; ++i) {
        gradient[unit * kInputs + i] += d_sum * example.x[i];
      }
    }
  }
  return gradient;
}

}  // namespace programs
