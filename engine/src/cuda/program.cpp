#include "cuda/program.h"

#include <algorithm>

namespace hubel::cuda {
namespace {

using Kind = Program::Kind;

/// Without channels to follow, any length of row will do.
bool is_flat(const FormulaList& list) {
  return list.sums.empty() && std::ranges::all_of(list.slots, [](const FormulaList::Slot& slot) {
           return slot.kind == Kind::Dense || slot.kind == Kind::Scalar || slot.kind == Kind::Temporary;
         });
}

template <class Visit>
void for_each_use(FormulaList& list, const Visit& visit) {
  for (FormulaList::Step& step : list.steps) {
    std::ranges::for_each(step.operands, visit);
    visit(step.target);
  }
  for (FormulaList::Sum& sum : list.sums) std::ranges::for_each(sum.operands, visit);
}

/// The same list with its slots in a recipe's places.
std::optional<FormulaList> in_recipe_order(const FormulaList& list) {
  using namespace slots;
  // The next free place and the end, in the order of `Kind`.
  std::pair<int, int> ranges[] = {{d0, c0}, {c0, s0}, {s0, t0}, {0, 0}, {t0, made}, {made, count}};
  FormulaList ordered = list;
  ordered.slots.assign(count, {});
  std::vector<int> places(list.slots.size(), -1);
  bool fits = true;
  for_each_use(ordered, [&](int& slot) {
    auto& [next, end] = ranges[static_cast<int>(list.slots[slot].kind)];
    fits = fits && (places[slot] >= 0 || next < end);
    if (!fits) return;
    if (places[slot] < 0) ordered.slots[places[slot] = next++] = list.slots[slot];
    slot = places[slot];
  });
  return fits ? std::optional(std::move(ordered)) : std::nullopt;
}

}  // namespace

Signature Formulas::signature(const FormulaList& list) {
  const std::optional<FormulaList> ordered = in_recipe_order(list);
  Signature words;
  if (!ordered) return words;
  for (const FormulaList::Step& step : ordered->steps) {
    words.push_back(static_cast<int>(step.formula));
    words.insert(words.end(), step.operands.begin(), step.operands.end());
    words.push_back(step.target);
  }
  for (const FormulaList::Sum& sum : ordered->sums) {
    words.push_back(formula_count + static_cast<int>(sum.kind));
    words.insert(words.end(), sum.operands.begin(), sum.operands.end());
  }
  return words;
}

Formulas::Formulas(const FormulaList& list, Room& room, Index image_pixels)
    : list_(in_recipe_order(list).value_or(list)), compiled_(find_launch(signature(list))) {
  Program& p = program_;
  p.step_count = static_cast<int>(list_.steps.size());
  p.sum_count = static_cast<int>(list_.sums.size());
  p.rank = static_cast<int>(list_.stored_dims.size());
  require(list_.slots.size() <= Program::most_slots && p.step_count <= Program::most_steps &&
              p.sum_count <= Program::most_sums,
          "cuda", "too many formulas for one kernel");
  const Index elements = list_.rows * list_.columns;
  const Index columns = image_pixels > 0 || !is_flat(list) ? list_.columns : elements % 4 == 0 ? 4 : 1;
  const Index rows = elements / columns;
  // Few rows are spread over threads first.
  p.bundles = {rows, image_pixels > 0 ? image_pixels : elements <= 1 << 16 ? rows : ceil_div(rows, Bundle::most)};
  p.grid = RowGrid(p.bundles.count(), columns, p.sum_count > 0 ? 512 : 1 << 14);
  totals_ = room.take<double>(p.grid.parts * p.sum_count * 2 * list_.columns);

  std::vector<Program::Axis> axes;
  for (size_t i = 0; i < list_.slots.size(); ++i) {
    const FormulaList::Slot& slot = list_.slots[i];
    p.slots[i].kind = slot.kind;
    if (slot.kind != Kind::Gathered) continue;
    p.slots[i].number = static_cast<std::uint8_t>(axes.size() / p.rank);
    for (int axis = p.rank - 1; axis >= 0; --axis) axes.push_back({list_.stored_dims[axis], slot.strides[axis]});
  }
  axes_ = Table<Program::Axis>(axes);
  p.axes = axes_.data();
  for (int i = 0; i < p.step_count; ++i) {
    const FormulaList::Step& step = list_.steps[i];
    p.steps[i] = {step.formula,
                  formula_traits[static_cast<int>(step.formula)].costly,
                  static_cast<std::uint8_t>(step.operands.size()),
                  {},
                  static_cast<std::uint8_t>(step.target),
                  step.p,
                  step.q};
    std::ranges::copy(step.operands, p.steps[i].operands);
  }
  for (int i = 0; i < p.sum_count; ++i) {
    p.sums[i].kind = list_.sums[i].kind;
    std::ranges::copy(list_.sums[i].operands, p.sums[i].operands);
  }
  place_temporaries();
}

void Formulas::place_temporaries() {
  std::vector<int> last_read(list_.slots.size(), -1);
  for (int step = 0; step < program_.step_count; ++step) {
    for (const int slot : list_.steps[step].operands) last_read[slot] = step;
  }
  for (const FormulaList::Sum& sum : list_.sums) {
    for (const int slot : sum.operands) last_read[slot] = program_.step_count;
  }
  // A step reads all its operands before it writes, so its result may take the place of one.
  std::vector<int> busy_until;
  for (int step = 0; step < program_.step_count; ++step) {
    const int target = list_.steps[step].target;
    if (list_.slots[target].kind != Kind::Temporary) continue;
    auto spot = std::ranges::find_if(busy_until, [&](int until) { return until <= step; });
    if (spot == busy_until.end()) spot = busy_until.emplace(spot);
    *spot = last_read[target];
    program_.slots[target].number = static_cast<std::uint8_t>(spot - busy_until.begin());
  }
  temporaries_ = static_cast<int>(busy_until.size());
}

Formulas Formulas::through_memory(FormulaList list, Room& room) {
  for (FormulaList::Slot& slot : list.slots) {
    if (slot.kind == Kind::Block) slot.kind = Kind::Dense;
  }
  return {list, room};
}

FormulaList Formulas::storing(const Dims& dims) {
  const Index columns = inner_size(dims);
  return {.stored_dims = in_storage_order(dims),
          .rows = element_count(dims) / columns,
          .columns = columns,
          .slots = {{Kind::Block}, {Kind::Dense}},
          .steps = {{Formula::Copy, {0}, 1}}};
}

Program Formulas::bind(Buffers buffers, void* workspace, float* loose) const {
  Program p = program_;
  for (size_t i = 0; i < list_.slots.size(); ++i) {
    const ValueId value = list_.slots[i].value;
    p.addresses[i] = value == no_value ? loose : buffer(buffers, value);
  }
  if (p.sum_count > 0) p.totals = totals_.in(workspace);
  return p;
}

Input::Input(const Job& job, size_t number, Room& room, bool may_transform) {
  FormulaList list = FormulaList::reader(job, number);
  if (list.is_plain()) {
    data_ = list.plain;
  } else if (!may_transform || !fit(list)) {
    computed_ = room.take(list.rows * list.columns);
    beforehand_ = Formulas::through_memory(std::move(list), room);
  }
}

bool Input::fit(const FormulaList& list) {
  if (list.steps.size() != 1) return false;
  const Formula formula = list.steps[0].formula;
  const bool scales = formula == Formula::Affine || formula == Formula::AffineRelu;
  const bool shifts = scales || formula == Formula::Add || formula == Formula::AddRelu;
  if (!shifts && formula != Formula::Relu) return false;
  ValueIds values;
  for (const int operand : list.steps[0].operands) {
    if (list.slots[operand].kind != (values.empty() ? Kind::Dense : Kind::Channel)) return false;
    values.push_back(list.slots[operand].value);
  }
  data_ = values[0];
  if (scales) scale_ = values[1];
  if (shifts) shift_ = values.back();
  rectifies_ = formula != Formula::Affine && formula != Formula::Add;
  return true;
}

Source Input::bind(Buffers buffers, void* workspace) const {
  if (!beforehand_) return {buffer(buffers, data_), buffer(buffers, scale_), buffer(buffers, shift_), rectifies_};
  beforehand_->run(buffers, workspace, computed_.in(workspace));
  return {computed_.in(workspace)};
}

}  // namespace hubel::cuda
