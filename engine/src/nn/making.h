#pragma once

// What the layers' constructors share.

#include "core/fail.h"
#include "core/shape.h"
#include "hubel/layers.h"

namespace hubel::nn {

inline Dims pair_setting(Pair pair) { return {pair.height, pair.width}; }

inline void require_at_least(const char* layer, const char* name, Index value, Index least = 1) {
  require(value >= least, layer, name, " must be at least ", least, ", got ", value);
}

inline void require_pair(const char* layer, const char* name, Pair pair, Index least = 1) {
  require_at_least(layer, name, std::min<Index>(pair.height, pair.width), least);
}

/// Uniform in [-bound, bound).
inline Tensor symmetric_uniform(const Shape& shape, double bound) { return rand(shape) * (2 * bound) - bound; }

}  // namespace hubel::nn
