#pragma once

#include <cstdint>

#include "core/random.h"
#include "hubel/tensor.h"

namespace hubel {

/// What the "noise" primitive draws. `Keep` is dropout's mask, already scaled.
enum class Noise : std::uint8_t { Uniform, Normal, Keep };

/// `dropped` is the share of zeros in a mask.
HUBEL_SHARED inline float noise_from(RandomKey key, Noise kind, float dropped) {
  if (kind != Noise::Keep) return kind == Noise::Normal ? key.normal() : key.uniform();
  // A product, because a branch on a random bit is mispredicted half of the time.
  return static_cast<float>(key.uniform() >= dropped) * (dropped < 1 ? 1 / (1 - dropped) : 0);
}

/// The next random key, as an int64 tensor with no axes, for values with this many rows.
Tensor draw_key(std::int64_t rows);

}  // namespace hubel
