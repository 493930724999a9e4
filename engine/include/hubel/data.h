#pragma once

// What a `Trainer` learns from.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "hubel/tensor.h"

namespace hubel {

/// Samples in memory, along the first axis of both tensors. 8-bit (N, C, H, W) inputs are images,
/// which the trainer preprocesses; any other inputs reach the network as they are.
struct Dataset {
  Tensor inputs, targets;
  /// Whether `Preprocess::fit` has already scaled and cropped the images.
  bool fitted = false;
};

/// Samples that come a batch at a time, and so need not fit in memory.
class HUBEL_API Stream {
 public:
  virtual ~Stream() = default;
  /// How many samples there are to choose from, or nothing if the stream makes its own batches.
  virtual std::optional<std::int64_t> size() = 0;
  /// Starts a pass. With a size, `next` must give these samples in batches that end at these places
  /// in the list, and it may read ahead. Without one, both lists are empty.
  virtual void begin(const std::vector<std::int64_t>& samples, const std::vector<std::int64_t>& ends) = 0;
  /// Nothing at the end of the pass.
  virtual std::optional<Dataset> next() = 0;
  /// Words that differ for other data. A checkpoint keeps them.
  virtual std::string identity() = 0;
  /// Each sample's class, for balanced batches.
  virtual Tensor labels() { return {}; }
};

/// A data set or a stream. The stream must outlive the call that it is given to.
struct Data : Dataset {
  Data(Dataset samples) : Dataset(std::move(samples)) {}
  Data(Tensor given_inputs, Tensor given_targets) : Dataset{std::move(given_inputs), std::move(given_targets)} {}
  Data(Stream& source) : stream(&source) {}
  Stream* stream = nullptr;
};

/// Random changes to training images. Targets with the images' height and width move with them.
struct HUBEL_API Augment {
  /// Pads with this many zero pixels, and crops to the old size at a random place.
  std::int64_t padding = 0;
  /// Mirrors half of the images, left to right.
  bool flip = false;
  /// A random resized crop: the range of its share of the image's area, and of the factor by which
  /// it is wider than the image's own shape.
  std::pair<double, double> scale{1, 1}, ratio{1, 1};
  /// Turns by up to this many degrees, and magnifies or shrinks by up to this share.
  double rotation = 0, zoom = 0;
  /// Adds up to this share of 255 to each channel, or takes it away.
  double colour = 0;
  /// Fills what comes into view with the image's edge instead of zeros.
  bool repeat_edge = false;
  /// Sets a square of this side to 0 after normalising. It lies within the image.
  std::int64_t cutout = 0;
  /// Blends neighbouring samples and their losses, by a share from Beta(mixup, mixup).
  double mixup = 0;
  /// Makes `flip` mirror each image in every second epoch of `fit`, instead of at random.
  bool alternate = false;

  std::string to_string() const;
};

}  // namespace hubel
