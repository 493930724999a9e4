#pragma once

#include <cstdint>

namespace hubel {

/// What the "noise" primitive draws. `Keep` is dropout's mask, already scaled.
enum class Noise : std::uint8_t { Uniform, Normal, Keep };

}  // namespace hubel
