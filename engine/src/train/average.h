#pragma once

#include "graph/backend.h"
#include "hubel/module.h"

namespace hubel {

/// A moving average of a network's trainable parameters and running statistics.
class WeightAverage {
 public:
  WeightAverage(const nn::Module& network, double decay);

  /// `steps` counts from 1. Early on the average forgets faster, so that the initial weights leave no trace.
  void update(Index steps);
  const NamedTensors& values() const { return values_; }
  void load(const NamedTensors& values);

 private:
  double decay_;
  Tensors followed_;
  NamedTensors values_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace hubel
