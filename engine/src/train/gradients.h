#pragma once

#include <algorithm>

namespace hubel {

/// What gradients are multiplied by so that their norm is at most `limit`, as in PyTorch.
inline double clip_scale(double norm, double limit) { return std::min(1.0, limit / (norm + 1e-6)); }

}  // namespace hubel
