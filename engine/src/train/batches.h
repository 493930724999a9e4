#pragma once

#include <span>

#include "core/device.h"
#include "core/random.h"
#include "core/shape.h"
#include "hubel/data.h"
#include "hubel/image.h"

namespace hubel {

/// The number of samples. Throws unless both tensors have that many, and at least `least`.
Index sample_count(const Dataset& data, Index least = 1);

/// What a batch's augmentation is drawn from.
struct Draws {
  /// The step's key, and the batch's first place among the step's samples.
  RandomKey key;
  Index first = 0;
  /// Whether to mirror each sample, if flips alternate.
  std::vector<bool> mirrored = {};
};

/// Turns samples into what the network and the loss take: gathered, resized, augmented, normalised.
class BatchMaker {
 public:
  /// Pixels that augmentation adds to a mask get `ignored_label`, or else 0.
  BatchMaker(Preprocess preprocess, Augment augment, std::optional<Index> ignored_label);

  bool augments() const;
  /// The data where batches for this device are best made: on it, if it fits.
  Dataset place(const Dataset& data, Device device, bool augmented) const;
  /// The inputs and the targets; after mixup also the partners' targets and the samples' own share.
  /// It augments if there are draws. Samples that need no work stay where they are.
  Tensors make(const Dataset& data, std::span<const Index> samples, Device device,
               const std::optional<Draws>& draws = {}) const;

 private:
  bool resizes(const Dataset& data, bool augmented) const;
  Dataset varied(const Dataset& data, std::span<const Index> samples, Device device, const Draws* draws) const;
  Tensor cut_out(const Tensor& images, const Draws& draws) const;

  Preprocess preprocess_;
  Augment augment_;
  Index mask_fill_;
};

}  // namespace hubel
