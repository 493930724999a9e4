#pragma once

// This header includes nothing, so that code built for a wider instruction set can use it.

namespace hubel {

/// One parameter's update, by SGD or by Adam. Missing moments are null.
struct Update {
  float* weight = nullptr;
  const float* gradient = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  __INT64_TYPE__ count = 0;
  /// The step descends along `gradient_scale * gradient + decay * weight`, from `shrink * weight`.
  float gradient_scale = 1, decay = 0, shrink = 1, rate = 0;
  /// Each moment becomes `keep * moment + gain * value`.
  float first_keep = 0, first_gain = 1, second_keep = 0, second_gain = 0;
  /// Adam divides by `sqrt(second_moment) * second_scale + epsilon`.
  float second_scale = 1, epsilon = 0;
  bool nesterov = false;
};

}  // namespace hubel
