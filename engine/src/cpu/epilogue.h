#pragma once

#include <optional>

#include "cpu/simd/routines.h"
#include "graph/formula_list.h"

namespace hubel::cpu {

/// A writer that a kernel can run while its results are still in registers: a scale and a shift for each
/// channel, a residual, and a clamp, in that order and each optional.
class Epilogue {
 public:
  static std::optional<Epilogue> of(const FormulaList& writer);
  /// For the results from `offset` on, whose first lies in this channel.
  Finish bind(Buffers buffers, Index offset, Index channel) const;

 private:
  ValueId result_ = no_value, scale_ = no_value, shift_ = no_value, residual_ = no_value;
  float low_ = -__builtin_inff(), high_ = __builtin_inff(), slope_ = 0;
};

}  // namespace hubel::cpu
