#pragma once

#include "cpu/simd/vector.h"

namespace hubel::cpu {
namespace {

/// A Finish for one vector of channels, of which `count` exist.
class Finisher {
 public:
  HUBEL_INLINE Finisher(const Finish& finish, Index channel, Index count)
      : out_(finish.out + channel),
        residual_(finish.residual != nullptr ? finish.residual + channel : nullptr),
        scale_(finish.scale != nullptr ? load(finish.scale + channel) : splat(1)),
        shift_(finish.shift != nullptr ? load(finish.shift + channel) : Vec{}),
        low_(splat(finish.low)),
        high_(splat(finish.high)),
        slope_(finish.slope),
        count_(count) {}

  /// A NaN comes through both comparisons.
  HUBEL_INLINE void operator()(Index offset, Vec value) const {
    value = value * scale_ + shift_;
    if (residual_ != nullptr) value += load(residual_ + offset);
    const Vec low = slope_ > 0 ? value * slope_ : low_;
    value = low > value ? low : value;
    store(out_ + offset, high_ < value ? high_ : value, count_);
  }

 private:
  float* out_;
  const float* residual_;
  Vec scale_, shift_, low_, high_;
  float slope_;
  Index count_;
};

}  // namespace
}  // namespace hubel::cpu
