#pragma once

// A Start and a Finish, each for one vector of channels.

#include "cpu/simd/vector.h"

namespace hubel::cpu {
namespace {

HUBEL_INLINE Vec load_or(const float* values, Index channel, float otherwise) {
  return values != nullptr ? load(values + channel) : splat(otherwise);
}

class Starter {
 public:
  HUBEL_INLINE Starter(const Start& start, Index channel)
      : start_(start),
        channel_(channel),
        scale_(load_or(start.scale, channel, 1)),
        shift_(load_or(start.shift, channel, 0)),
        other_scale_(load_or(start.other_scale, channel, 0)) {}

  /// Calls `use(read)` with a function from offsets to values, so that loops have no choice to make.
  template <class Use>
  HUBEL_INLINE void operator()(const Use& use) const {
    const float* const in = start_.in + channel_;
    const Activation& bounds = start_.activation;
    if (start_.scale == nullptr) {
      use([&](Index at) { return load_once(in + at); });
    } else if (start_.other != nullptr) {
      const float* const other = start_.other + channel_;
      use([&](Index at) { return load(in + at) * scale_ + (load(other + at) * other_scale_ + shift_); });
    } else if (bounds.slope > 0) {
      use([&](Index at) {
        const Vec value = load(in + at) * scale_ + shift_;
        return value * bounds.slope > value ? value * bounds.slope : value;
      });
    } else {
      use([&, low = splat(bounds.low), high = splat(bounds.high)](Index at) {
        return clamp(load(in + at) * scale_ + shift_, low, high);
      });
    }
  }

 private:
  const Start& start_;
  Index channel_;
  Vec scale_, shift_, other_scale_;
};

class Finisher {
 public:
  /// `count` of the vector's channels exist.
  HUBEL_INLINE Finisher(const Finish& finish, Index channel, Index count)
      : out_(finish.out + channel),
        residual_(finish.residual != nullptr ? finish.residual + channel : nullptr),
        gate_(finish.gate != nullptr ? finish.gate + channel : nullptr),
        scale_(load_or(finish.scale, channel, 1)),
        shift_(load_or(finish.shift, channel, 0)),
        low_(splat(finish.activation.low)),
        high_(splat(finish.activation.high)),
        slope_(finish.activation.slope),
        count_(count) {}

  /// Calls `use(finish)` with a function of an offset and a value. The commonest cases get one without branches.
  template <class Use>
  HUBEL_INLINE void operator()(const Use& use) const {
    if (count_ >= lanes && gate_ == nullptr && residual_ == nullptr && !(slope_ > 0)) {
      use([&](Index at, Vec value) { store(out_ + at, clamp(value * scale_ + shift_, low_, high_)); });
    } else {
      use([&](Index at, Vec value) __attribute__((always_inline)) { finish(at, value); });
    }
  }

 private:
  HUBEL_INLINE void finish(Index offset, Vec value) const {
    if (gate_ == nullptr) value = value * scale_ + shift_;
    if (residual_ != nullptr) value += load(residual_ + offset);
    if (gate_ == nullptr) {
      value = clamp(value, slope_ > 0 ? value * slope_ : low_, high_);
    } else {
      const Vec input = load(gate_ + offset) * scale_ + shift_;
      value = slope_ > 0 ? (input > 0 ? value : value * slope_) : (input <= 0 ? Vec{} : value);
    }
    store(out_ + offset, value, count_);
  }

  float* out_;
  const float *residual_, *gate_;
  Vec scale_, shift_, low_, high_;
  float slope_;
  Index count_;
};

}  // namespace
}  // namespace hubel::cpu
