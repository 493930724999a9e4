#pragma once

#include <string>

#include "core/shape.h"

namespace hubel::nn {

/// Initial weights of shape (units, height, width), by "auto", "average", "pattern" or "glorot".
Tensor perceptron_weights(const std::string& init, Index units, Index height, Index width);

/// Weights of shape (scale², window, window) that interpolate linearly from a pixel to its next neighbours.
Tensor interpolating_weights(Index scale, Index window);

}  // namespace hubel::nn
