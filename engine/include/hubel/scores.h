#pragma once

#include <optional>
#include <vector>

#include "hubel/tensor.h"

namespace hubel {

struct Evaluation {
  /// As if all samples were one batch.
  double loss = 0;
  /// The share of samples or pixels whose label is the largest output, if the targets are labels.
  std::optional<double> accuracy;
  /// Intersection over union, averaged over the classes that are a label or a prediction anywhere.
  std::optional<double> mean_iou = {};
  /// Counts in shape (label, prediction), for up to 2048 classes. An `Epoch` does not keep it.
  Tensor confusion = {};
};

/// Counts predicted classes against labels.
struct HUBEL_API Scores {
  /// `predicted` is int64, in the labels' shape. Labels that name no class, or equal `ignored`, do not count.
  void add(const Tensor& predicted, const Tensor& labels, std::int64_t classes,
           std::optional<std::int64_t> ignored = {});
  void add(const Scores& other);
  /// Its figures stay empty if nothing was counted.
  Evaluation evaluation(double loss) const;

  /// For each class: how often it was the label, the prediction, and both.
  std::vector<std::int64_t> labelled, found, correct;
  std::vector<std::int64_t> confusion;
};

}  // namespace hubel
