#pragma once

// The layers of Nemkov et al., "Image Recognition by a Second-Order Convolutional Neural Network
// with Dynamic Receptive Fields".

#include "hubel/layers.h"

namespace hubel::nn {

/// A bank of `count` random templates for this kernel. Each tap moves by at most `radius`, 1 or 2.
HUBEL_API Tensor random_templates(Pair kernel_size, std::int64_t count = 32, std::int64_t radius = 1);

/// For each output map, the input maps that it reads. Empty means all.
using Connections = std::vector<std::vector<std::int64_t>>;

/// The activation of `c_layer`. It has `weight`, at second order `square_weight`, and `bias`. With
/// connections the weights are (links, kh, kw), in the table's order; otherwise (out, in, kh, kw).
/// Only an unfrozen layer in training uses its `fields`; otherwise they are square.
struct HUBEL_API CLayer : Layer {
  /// `activation` is "scaled_tanh", "tanh", "sigmoid", "relu" or "none".
  CLayer(std::int64_t in_maps, std::int64_t out_maps, Pair kernel_size, int order = 2, const Fields& fields = {},
         const Connections& connections = {}, Pair stride = 1, Pair padding = 0,
         const std::string& activation = "scaled_tanh");
};

/// scaled_tanh(`bias` + `weight` * the sum of each k x k window), with one of each per map.
struct HUBEL_API SLayer : Layer {
  SLayer(std::int64_t maps, std::int64_t k);
};

struct HUBEL_API ScaledTanh : Layer {
  ScaledTanh();
};

}  // namespace hubel::nn
