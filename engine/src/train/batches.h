#pragma once

#include <span>

#include "core/shape.h"
#include "hubel/trainer.h"

namespace hubel {

/// The number of samples. Throws unless both tensors have that many, and at least `least`.
Index sample_count(const Dataset& data, Index least = 1);

/// Turns samples into what the network and the loss take: gathered, resized, augmented, normalised.
class BatchMaker {
 public:
  /// Pixels that augmentation adds to a mask get `ignored_label`, or else 0.
  BatchMaker(Preprocess preprocess, Augment augment, std::optional<Index> ignored_label);

  /// Augmenting draws one random key.
  Dataset make(const Dataset& data, std::span<const Index> samples, bool augments) const;
  /// The same for all samples, in order.
  Dataset make(const Dataset& data, bool augments) const;

 private:
  Preprocess preprocess_;
  Augment augment_;
  Index mask_fill_;
};

}  // namespace hubel
