#ifndef EXAMPLES_TRAINER_NETWORK_H_
#define EXAMPLES_TRAINER_NETWORK_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "examples/trainer/data.h"

namespace programs {

// All of a network's parameters, or a number for each, in host memory.
using Values = std::vector<float>;

// The arithmetic of a perceptron with one hidden layer of tanh units. It holds
// no parameters: they are passed in, and there must be size() of them.
class Network {
 public:
  // One tensor of the parameters.
  struct Part {
    std::string name;
    std::vector<int64_t> shape;
    int offset;
  };

  explicit Network(int width);

  int width() const { return width_; }
  int size() const { return output_bias_ + 1; }
  std::vector<Part> Parts() const;

  // The same on every call.
  Values InitialParameters() const;

  // The mean squared error, and its gradient by backpropagation.
  double Loss(const Values& parameters, const Batch& batch) const;
  Values Gradient(const Values& parameters, const Batch& batch) const;

 private:
  // Also leaves the units' activations in `hidden`.
  float Predict(const Values& parameters, const Example& example,
                std::span<float> hidden) const;

  int width_;

  // The output is scaled by it, so that one learning rate suits every width.
  float output_scale_;

  // Offsets. The hidden weights come first.
  int hidden_bias_;
  int output_weight_;
  int output_bias_;
};

}  // namespace programs

#endif  // EXAMPLES_TRAINER_NETWORK_H_
