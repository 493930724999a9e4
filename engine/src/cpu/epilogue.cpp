#include "cpu/epilogue.h"

#include <algorithm>

namespace hubel::cpu {

std::optional<Epilogue> Epilogue::of(const FormulaList& writer) {
  using Kind = FormulaList::Slot::Kind;
  enum Done : std::uint8_t { Nothing, Scaled, Shifted, Added, Clamped };
  Epilogue e;
  Done done = Nothing;
  int running = 0;
  for (const FormulaList::Step& step : writer.steps) {
    const Formula f = step.formula;
    const bool affine = f == Formula::Affine || f == Formula::AffineRelu;
    const bool adds = f == Formula::Add || f == Formula::AddRelu;
    std::vector<int> operands = step.operands;
    if (adds && operands[1] == running) std::swap(operands[0], operands[1]);
    if (operands.empty() || operands[0] != running || e.result_ != no_value) return {};
    const auto take = [&](int operand, Kind kind, Done next, ValueId& value) {
      if (writer.slots[operands[operand]].kind != kind || done >= next) return false;
      value = writer.slots[operands[operand]].value;
      done = next;
      return true;
    };
    const bool fits = affine ? take(1, Kind::Channel, Scaled, e.scale_) && take(2, Kind::Channel, Shifted, e.shift_)
                      : adds ? take(1, Kind::Channel, Shifted, e.shift_) || take(1, Kind::Dense, Added, e.residual_)
                             : f == Formula::Copy || f == Formula::Relu || f == Formula::Clamp ||
                                   (f == Formula::LeakyRelu && step.p > 0 && step.p <= 1);
    if (!fits) return {};
    if (f != Formula::Copy && f != Formula::Affine && f != Formula::Add) {
      if (std::exchange(done, Clamped) == Clamped) return {};
      e.low_ = f == Formula::Clamp ? step.p : 0;
      if (f == Formula::Clamp) e.high_ = step.q;
      if (f == Formula::LeakyRelu) e.slope_ = step.p;
    }
    running = step.target;
    e.result_ = writer.slots[running].value;
  }
  return writer.sums.empty() && e.result_ != no_value ? std::optional(e) : std::nullopt;
}

Finish Epilogue::bind(Buffers buffers, Index offset, Index channel) const {
  const auto at = [&](ValueId value, Index place) {
    return value == no_value ? nullptr : buffer(buffers, value) + place;
  };
  return {at(result_, offset), at(scale_, channel), at(shift_, channel), at(residual_, offset), low_, high_, slope_};
}

}  // namespace hubel::cpu
