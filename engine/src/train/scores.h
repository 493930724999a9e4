#pragma once

#include "core/shape.h"
#include "hubel/trainer.h"

namespace hubel {

/// Counts predicted classes against labels.
class Scores {
 public:
  /// Labels that name no class, or equal `ignored`, do not count.
  void add(const Tensor& predicted, const Tensor& labels, Index classes, std::optional<Index> ignored);
  /// Fills in what it has counted, if anything.
  void report(Evaluation& evaluation) const;

 private:
  /// For each class: how often it was the label, the prediction, and both.
  Dims labelled_, predicted_, correct_;
  Dims confusion_;
};

}  // namespace hubel
