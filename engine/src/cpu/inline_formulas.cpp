#include "cpu/inline_formulas.h"

#include <algorithm>

namespace hubel::cpu {
namespace {

using Kind = FormulaList::Slot::Kind;
using Step = FormulaList::Step;

/// The activation that a step ends with.
std::optional<Activation> activation_of(const Step& step) {
  switch (step.formula) {
    case Formula::Relu:
    case Formula::AddRelu:
    case Formula::AffineRelu: return Activation{.low = 0};
    case Formula::Clamp: return Activation{.low = step.p, .high = step.q};
    case Formula::LeakyRelu:
      return step.p > 0 && step.p <= 1 ? std::optional(Activation{.slope = step.p}) : std::nullopt;
    default: return {};
  }
}

bool is_affine(const Step& step) { return step.formula == Formula::Affine || step.formula == Formula::AffineRelu; }

/// Sets `value` to what a slot holds, and tells whether that is of this kind.
bool take(const FormulaList& list, int slot, Kind kind, ValueId& value) {
  value = list.slots[slot].value;
  return list.slots[slot].kind == kind;
}

bool take_scale_and_shift(const FormulaList& list, const int* slots, ValueId& scale, ValueId& shift) {
  return take(list, slots[0], Kind::Channel, scale) && take(list, slots[1], Kind::Channel, shift);
}

float* address(Buffers buffers, ValueId value, Index place) {
  return value == no_value ? nullptr : buffer(buffers, value) + place;
}

}  // namespace

std::optional<Prologue> Prologue::of(const FormulaList& reader) {
  if (reader.steps.empty() || reader.steps.size() > 2) return {};
  const Step& first = reader.steps.front();
  const Step& last = reader.steps.back();
  const int* const in = first.operands.data();
  Prologue p;
  if (first.operands.empty() || !take(reader, in[0], Kind::Dense, p.in_)) return {};
  if (is_affine(first) && take_scale_and_shift(reader, in + 1, p.scale_, p.shift_)) {
    const bool then_activates = first.formula == Formula::Affine && last.operands.size() == 1 && activation_of(last);
    p.activation_ = activation_of(last).value_or(Activation{});
    return &first == &last || then_activates ? std::optional(p) : std::nullopt;
  }
  const bool blends = first.formula == Formula::Blend && take(reader, in[1], Kind::Channel, p.scale_) &&
                      take(reader, in[2], Kind::Dense, p.other_) &&
                      take_scale_and_shift(reader, in + 3, p.other_scale_, p.shift_);
  return &first == &last && (blends || first.formula == Formula::Copy) ? std::optional(p) : std::nullopt;
}

Start Prologue::bind(Buffers buffers, Index offset, Index channel) const {
  return {address(buffers, in_, offset),    address(buffers, scale_, channel),       address(buffers, shift_, channel),
          address(buffers, other_, offset), address(buffers, other_scale_, channel), activation_};
}

std::optional<Epilogue> Epilogue::of(const FormulaList& writer) {
  std::optional<Epilogue> longest;
  Epilogue e;
  do {
    if (e.find_home(writer)) longest = e;
  } while (e.steps < writer.steps.size() && writer.slots[e.running].kind != Kind::Dense && e.take_step(writer));
  return longest;
}

bool Epilogue::take_step(const FormulaList& writer) {
  const Step* step = &writer.steps[steps++];
  // A gate's own scale and shift come just before it.
  const Step* before = nullptr;
  if (step->formula == Formula::Affine && step->operands[0] != running && steps < writer.steps.size() &&
      writer.slots[step->target].kind == Kind::Temporary)
    before = std::exchange(step, &writer.steps[steps++]);
  const Formula f = step->formula;
  const bool adds = f == Formula::Add || f == Formula::AddRelu;
  std::vector<int> in = step->operands;
  if (adds && in[1] == running) std::swap(in[0], in[1]);
  if (in.empty() || in[0] != std::exchange(running, step->target)) return false;
  const auto reach = [&](Done next) { return std::exchange(done_, next) < next; };

  if (f == Formula::ReluGrad || f == Formula::AffineReluGrad || (f == Formula::LeakyReluGrad && step->p > 0)) {
    if (shift_ != no_value || (before != nullptr && (in[1] != before->target || in.size() > 2))) return false;
    const std::span gate = before != nullptr ? std::span(before->operands) : std::span<const int>(in).subspan(1);
    activation_.slope = step->p;
    return reach(Done::Activated) && take(writer, gate[0], Kind::Dense, gate_) &&
           (gate.size() == 1 || take_scale_and_shift(writer, &gate[1], scale_, shift_));
  }
  if (before != nullptr) return false;
  const std::optional<Activation> activation = activation_of(*step);
  const bool fits = is_affine(*step) ? reach(Done::Shifted) && take_scale_and_shift(writer, &in[1], scale_, shift_)
                    : !adds          ? f == Formula::Copy || activation
                    : writer.slots[in[1]].kind == Kind::Channel
                        ? reach(Done::Shifted) && take(writer, in[1], Kind::Channel, shift_)
                        : reach(Done::Added) && take(writer, in[1], Kind::Dense, residual_);
  if (activation) activation_ = *activation;
  return fits && (!activation || reach(Done::Activated));
}

bool Epilogue::find_home(const FormulaList& writer) {
  const std::span all(writer.steps);
  const auto is_used = [&](int slot, size_t from) {
    const auto reads = [&](const auto& user) { return std::ranges::count(user.operands, slot) > 0; };
    return std::ranges::any_of(all.subspan(from), reads) || std::ranges::any_of(writer.sums, reads);
  };
  const auto is_lost = [&](const Step& step) { return step.target != running && is_used(step.target, steps); };
  if (std::ranges::any_of(all.first(steps), is_lost) || (done_ != Done::Nothing && is_used(0, steps))) return false;
  // A result that is not stored waits in the memory of a later one.
  home = running;
  for (size_t later = steps; writer.slots[home].kind != Kind::Dense; ++later) {
    if (later == all.size()) return false;
    if (!is_used(running, later + 1) && !is_used(0, later + 1)) home = all[later].target;
  }
  result_ = writer.slots[home].value;
  return true;
}

Finish Epilogue::bind(Buffers buffers, Index offset, Index channel) const {
  return {address(buffers, result_, offset),   address(buffers, scale_, channel), address(buffers, shift_, channel),
          address(buffers, residual_, offset), address(buffers, gate_, offset),   activation_};
}

}  // namespace hubel::cpu
