#include "examples/trainer/model.h"

#include "tensorpipe_like/status_macros.h"

namespace programs {

absl::StatusOr<Model> Model::Create(DeviceMemory& memory,
                                    const Network& network) {
  TPL_ASSIGN_OR_RETURN(TensorSet parameters,
                       TensorSet::Create(memory, network));
  TPL_RETURN_IF_ERROR(parameters.Write(network.InitialParameters()));
  return Model(network, std::move(parameters));
}

absl::StatusOr<double> Model::ValidationLoss() const {
  TPL_ASSIGN_OR_RETURN(const Values values, parameters_.Read());
  return network_.Loss(values, validation_);
}

absl::Status Model::Step(const std::vector<Values>& gradients) {
  Values mean(network_.size());
  for (const Values& gradient : gradients) {
    for (int i = 0; i < network_.size(); ++i) {
      mean[i] += gradient[i] / static_cast<float>(gradients.size());
    }
  }
  TPL_ASSIGN_OR_RETURN(Values values, parameters_.Read());
  optimiser_.Step(mean, values);
  return parameters_.Write(values);
}

}  // namespace programs
