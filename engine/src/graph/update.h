#pragma once

// The optimisers' arithmetic, written once for every back end. This header includes no library,
// so that code built for a wider instruction set can use it.

#include "core/shared.h"

namespace hubel {

/// One parameter's update, by SGD or by Adam. Missing moments are null.
struct Update {
  float* weight = nullptr;
  const float* gradient = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  __INT64_TYPE__ count = 0;
  /// The step descends along `gradient + decay * weight`, from `shrink * weight`.
  float decay = 0, shrink = 1, rate = 0;
  /// Each moment becomes `keep * moment + gain * value`.
  float first_keep = 0, first_gain = 1, second_keep = 0, second_gain = 0;
  /// Adam divides by `sqrt(second_moment) * second_scale + epsilon`.
  float second_scale = 1, epsilon = 0;
  bool nesterov = false;
};

/// Updates some elements, which `load(array)` reads and `store(array, values)` writes.
template <class Math, class Load, class Store>
[[gnu::always_inline]] HUBEL_SHARED inline void descend(const Update& u, float gradient_scale, const Load& load,
                                                        const Store& store) {
  const auto weight = load(u.weight);
  const auto gradient = load(u.gradient) * gradient_scale + weight * u.decay;
  auto direction = gradient;
  if (u.first_moment != nullptr) {
    const auto first = load(u.first_moment) * u.first_keep + gradient * u.first_gain;
    store(u.first_moment, first);
    direction = u.nesterov ? gradient + first * u.first_keep : first;
  }
  if (u.second_moment != nullptr) {
    const auto second = load(u.second_moment) * u.second_keep + gradient * gradient * u.second_gain;
    store(u.second_moment, second);
    direction /= Math::sqrt(second) * u.second_scale + u.epsilon;
  }
  store(u.weight, weight * u.shrink - direction * u.rate);
}

/// How a training step ended.
struct Outcome {
  float loss = 0, weight = 0;
  bool applied = false;
};

/// `statistics` is the squared norm of the new ones. Adam squares the gradient, which must not overflow.
[[gnu::always_inline]] HUBEL_SHARED inline bool may_commit(float loss, double gradient_norm, double statistics) {
  return loss - loss == 0 && gradient_norm < 1e19 && statistics < 1e300;  // NOLINT(misc-redundant-expression)
}

/// What gradients are multiplied by so that their norm is at most `limit`, as in PyTorch.
[[gnu::always_inline]] HUBEL_SHARED inline double clip_scale(double norm, double limit) {
  return limit < norm + 1e-6 ? limit / (norm + 1e-6) : 1;
}

}  // namespace hubel
