#ifndef EXAMPLES_TRAINER_ADAM_H_
#define EXAMPLES_TRAINER_ADAM_H_

#include "examples/trainer/network.h"

namespace programs {

// The Adam optimiser. Its learning rate falls with the steps taken, whatever
// number is planned, so a run that is ended early is like a shorter one.
class Adam {
 public:
  explicit Adam(int size) : mean_(size), mean_square_(size) {}

  int steps() const { return steps_; }

  void Step(const Values& gradient, Values& parameters);

 private:
  int steps_ = 0;
  Values mean_;
  Values mean_square_;
};

}  // namespace programs

#endif  // EXAMPLES_TRAINER_ADAM_H_
