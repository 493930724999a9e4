#pragma once

// Finds the formulas that a kernel can apply in registers, as it loads or stores a value.

#include <optional>

#include "cpu/simd/routines.h"
#include "graph/formula_list.h"

namespace hubel::cpu {

/// A whole reader that is a copy, batch norm with an activation, or batch norm's gradient.
class Prologue {
 public:
  static std::optional<Prologue> of(const FormulaList& reader);
  /// For the values from `offset` on, whose first lies in this channel.
  Start bind(Buffers buffers, Index offset, Index channel) const;

 private:
  ValueId in_ = no_value, scale_ = no_value, shift_ = no_value, other_ = no_value, other_scale_ = no_value;
  Activation activation_;
};

/// A writer's first steps: a scale and a shift for each channel, a residual, and an activation or its gradient, in
/// that order and each optional. They store their result where the remaining steps and the sums can go on from.
class Epilogue {
 public:
  static std::optional<Epilogue> of(const FormulaList& writer);
  /// As for a prologue.
  Finish bind(Buffers buffers, Index offset, Index channel) const;

  /// How many steps it does, the slot of their result, and the slot whose memory holds that.
  size_t steps = 0;
  int running = 0, home = 0;

 private:
  enum class Done : std::uint8_t { Nothing, Shifted, Added, Activated };
  bool take_step(const FormulaList& writer);
  bool find_home(const FormulaList& writer);

  ValueId result_ = no_value, scale_ = no_value, shift_ = no_value, residual_ = no_value, gate_ = no_value;
  Activation activation_;
  Done done_ = Done::Nothing;
};

}  // namespace hubel::cpu
