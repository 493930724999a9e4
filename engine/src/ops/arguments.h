#pragma once

// Checks of an operation's arguments that its layer also makes, as soon as it is built.

#include <cmath>

#include "core/fail.h"
#include "core/shape.h"

namespace hubel {

inline void check_share(std::string_view where, const char* name, double value) {
  require(value >= 0 && value <= 1, where, name, " must be from 0 to 1, got ", value);
}

inline void check_field_rate(std::string_view where, double rate) {
  check_share(where, "the rate of dynamic fields", rate);
}

inline void check_size_or_scales(std::string_view where, bool has_size, size_t scales) {
  require(has_size == (scales == 0) && scales <= 2, where, "expected either a size, or one or two scale factors");
}

/// The side of the square that a perceptron layer's units fill.
inline Index units_per_side(std::string_view where, Index units) {
  const Index side = units > 0 ? std::llround(std::sqrt(static_cast<double>(units))) : 0;
  require(side > 0 && side <= 1024 && side * side == units, where,
          "the number of units must be a square, such as 1, 4 or 16, got ", units);
  return side;
}

/// Model files hold these numbers.
enum class LossReduction : std::uint8_t { None, Sum, Mean };

inline LossReduction parse_reduction(std::string_view where, const std::string& name) {
  require(name == "mean" || name == "sum" || name == "none", where, "reduction must be 'mean', 'sum' or 'none', got '",
          name, "'");
  return name == "mean" ? LossReduction::Mean : name == "sum" ? LossReduction::Sum : LossReduction::None;
}

}  // namespace hubel
