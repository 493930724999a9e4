#pragma once

#include <cstdint>

#include "hubel/tensor.h"

namespace hubel {

/// What the "noise" primitive draws. `Keep` is dropout's mask, already scaled.
enum class Noise : std::uint8_t { Uniform, Normal, Keep };

/// The next random key, as an int64 tensor with no axes, for values with this many rows.
Tensor draw_key(std::int64_t rows);

}  // namespace hubel
