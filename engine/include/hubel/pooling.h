#pragma once

// The poolings that Fuhl and Kasneci compare perceptrons with. Below, x is one channel's window.
// The stride defaults to the window, and padding is zeros.

#include "hubel/layers.h"

namespace hubel::nn {

/// Zeiler and Fergus. Training picks one element with probability x / sum x, and evaluation gives
/// sum x² / sum x. Negative values count as 0.
struct HUBEL_API StochasticPool : Layer {
  explicit StochasticPool(Pair window = 2, std::optional<Pair> stride = {}, Pair padding = 0);
};

/// Lee, Gallagher and Tu: a max + (1 - a) mean, with a = sigmoid(`mix`), which starts at 0.5.
struct HUBEL_API MixedPool : Layer {
  explicit MixedPool(Pair window = 2, std::optional<Pair> stride = {}, Pair padding = 0);
};

/// The same with a = sigmoid(`weight` · x).
struct HUBEL_API GatedPool : Layer {
  explicit GatedPool(Pair window = 2, std::optional<Pair> stride = {}, Pair padding = 0);
};

/// Saeedan et al.: the mean weighted by exp(`alpha`) + (d / mean d)^(exp(`power`) / 2), with
/// d = (x - mean x)² + 0.001.
struct HUBEL_API DetailPreservingPool : Layer {
  explicit DetailPreservingPool(Pair window = 2, std::optional<Pair> stride = {}, Pair padding = 0);
};

// Kobayashi's poolings take their settings, per sample and channel, from a small network on the
// input's global average.

/// Global feature guided pooling: the sum of x softmax(λ x).
struct HUBEL_API GuidedPool : Layer {
  explicit GuidedPool(std::int64_t channels, Pair window = 2, std::optional<Pair> stride = {}, Pair padding = 0);
};

/// mean + softplus(μ + σ ε) std, with ε standard normal in training and 0 in evaluation.
struct HUBEL_API ISPGaussPool : Layer {
  explicit ISPGaussPool(std::int64_t channels, Pair window = 2, std::optional<Pair> stride = {}, Pair padding = 0);
};

/// mean + σ |ε| std. Evaluation puts sqrt(2 / π) for |ε|.
struct HUBEL_API HalfGaussPool : Layer {
  explicit HalfGaussPool(std::int64_t channels, Pair window = 2, std::optional<Pair> stride = {}, Pair padding = 0);
};

}  // namespace hubel::nn
