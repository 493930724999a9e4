#pragma once

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "hubel/trainer.h"
#include "image/pixels.h"

namespace hubel {

/// Throws if a setting is out of range.
void check_augment(const Augment& augment);
bool changes_anything(const Augment& augment);

/// What one sample's augmentation drew. In order: crop and resize, tint, then move.
class Variation {
 public:
  /// Changes nothing.
  Variation(Index height, Index width) : rows{0, height}, columns{0, width} {}
  Variation(const Augment& augment, RandomKey key, Index height, Index width);

  bool tints() const { return colour_ > 0; }
  void tint(const std::uint8_t* from, std::uint8_t* to, Index pixels, Index channels) const;

  bool moves() const { return down_ != 0 || right_ != 0 || mirror_ || warps_; }
  /// Labels take the nearest value, and `fill` outside the image. Pixels are interpolated, and may
  /// repeat the image's edge instead.
  template <class T>
  void move(const T* from, T* to, Index height, Index width, Index channels, T fill, bool are_labels) const;

  /// The crop.
  Range rows, columns;

 private:
  RandomKey colour_key_{0};
  double colour_ = 0;
  Index down_ = 0, right_ = 0;
  bool mirror_ = false, warps_ = false, repeats_edge_ = false;
  /// A step to the right in the result is this far right and down in the source.
  float cosine_ = 1, sine_ = 0;
};

}  // namespace hubel
