#pragma once

// What the layers' constructors share.

#include "core/fail.h"
#include "core/shape.h"
#include "hubel/layers.h"
#include "ops/arguments.h"

namespace hubel::nn {

inline Dims pair_setting(Pair pair) { return {pair.height, pair.width}; }

inline void require_at_least(const char* layer, const char* name, Index value, Index least = 1) {
  require(value >= least, layer, name, " must be at least ", least, ", got ", value);
}

inline void require_pair(const char* layer, const char* name, Pair pair, Index least = 1) {
  require_at_least(layer, name, std::min<Index>(pair.height, pair.width), least);
}

inline void check_window(const char* layer, Pair kernel_size, Pair stride, Pair padding, Pair dilation = 1) {
  require_pair(layer, "the window", kernel_size);
  require_pair(layer, "stride", stride);
  require_pair(layer, "padding", padding, 0);
  require_pair(layer, "dilation", dilation);
}

using Activation = Tensor (*)(const Tensor&);
inline Activation find_activation(const char* layer, const std::string& name) {
  if (name == "relu") return relu;
  if (name == "sigmoid") return sigmoid;
  if (name == "tanh") return tanh;
  if (name == "scaled_tanh") return scaled_tanh;
  require(name == "none", layer, "activation must be 'none', 'relu', 'sigmoid', 'tanh' or 'scaled_tanh', got '", name,
          "'");
  return [](const Tensor& x) { return x; };
}

/// Uniform in [-bound, bound).
inline Tensor symmetric_uniform(const Shape& shape, double bound) { return rand(shape) * (2 * bound) - bound; }

}  // namespace hubel::nn
