#include "cuda/program.h"

#include <algorithm>

namespace hubel::cuda {
namespace {

using Kind = Program::Kind;

bool is_temporary(Kind kind) { return kind == Kind::Temporary || kind == Kind::Block; }

/// Without channels to follow, all elements are one row, which wastes no thread.
bool is_flat(const FormulaList& list) {
  return list.sums.empty() && std::ranges::all_of(list.slots, [](const FormulaList::Slot& slot) {
           return slot.kind == Kind::Dense || slot.kind == Kind::Scalar || slot.kind == Kind::Temporary;
         });
}

}  // namespace

Formulas::Formulas(FormulaList list, Room& room) : list_(std::move(list)) {
  Program& p = program_;
  p.step_count = static_cast<int>(list_.steps.size());
  p.sum_count = static_cast<int>(list_.sums.size());
  p.rank = static_cast<int>(list_.stored_dims.size());
  require(list_.slots.size() <= Program::most_slots && p.step_count <= Program::most_steps &&
              p.sum_count <= Program::most_sums,
          "cuda", "too many formulas for one kernel");
  p.grid = is_flat(list_)    ? RowGrid(1, list_.rows * list_.columns, 1, 1)
           : p.sum_count > 0 ? RowGrid(list_.rows, list_.columns, 4, 512)
                             : RowGrid(list_.rows, list_.columns, 1, 1 << 14);
  totals_ = room.take<double>(p.grid.parts * p.sum_count * 2 * list_.columns);

  std::vector<Program::Axis> axes;
  for (size_t i = 0; i < list_.slots.size(); ++i) {
    const FormulaList::Slot& slot = list_.slots[i];
    p.slots[i].kind = is_temporary(slot.kind) ? Kind::Temporary : slot.kind;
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
  std::vector<int> busy_until{-1};
  const auto place = [&](size_t slot, int step) {
    auto spot = std::ranges::find_if(busy_until, [&](int until) { return until <= step; });
    if (spot == busy_until.end()) spot = busy_until.emplace(spot);
    *spot = last_read[slot];
    program_.slots[slot].number = static_cast<std::uint8_t>(program_.first_temporary() + (spot - busy_until.begin()));
  };
  for (size_t slot = 0; slot < list_.slots.size(); ++slot) {
    if (list_.slots[slot].kind == Kind::Block) place(slot, -1);
  }
  for (int step = 0; step < program_.step_count; ++step) {
    const int target = list_.steps[step].target;
    if (list_.slots[target].kind == Kind::Temporary) place(target, step);
  }
  temporaries_ = static_cast<int>(busy_until.size());
}

Formulas Formulas::storing(const Dims& dims, Room& room) {
  const Index columns = inner_size(dims);
  return {{.stored_dims = in_storage_order(dims),
           .rows = element_count(dims) / columns,
           .columns = columns,
           .slots = {{Kind::Block}, {Kind::Dense}},
           .steps = {{Formula::Copy, {0}, 1}}},
          room};
}

Program Formulas::bind(Buffers buffers, void* workspace, float* target) const {
  Program p = program_;
  for (size_t i = 0; i < list_.slots.size(); ++i) {
    const FormulaList::Slot& slot = list_.slots[i];
    if (!is_temporary(slot.kind)) p.addresses[i] = slot.value == no_value ? target : buffer(buffers, slot.value);
  }
  if (p.sum_count > 0) p.totals = totals_.in(workspace);
  const bool copies = p.sum_count == 0 && p.step_count == 1 && p.steps[0].formula == Formula::Copy;
  if (copies && list_.slots[p.steps[0].operands[0]].kind == Kind::Block) p.plain = p.addresses[p.steps[0].target];
  return p;
}

Index Formulas::shared_bytes() const {
  // In the end the temporaries' memory serves to merge the threads' sums, each as large as four packs.
  const int packs = program_.first_temporary() + std::max(temporaries_, program_.sum_count > 0 ? 4 : 0);
  return Index{packs} * threads * program_.grid.width * Index{sizeof(float)};
}

Input::Input(const Job& job, size_t number, Room& room, bool may_transform) {
  FormulaList list = FormulaList::reader(job, number);
  if (list.is_plain()) {
    data_ = list.plain;
  } else if (!may_transform || !fit(list)) {
    for (FormulaList::Slot& slot : list.slots) {
      if (slot.kind == Kind::Block) slot.kind = Kind::Dense;
    }
    computed_ = room.take(list.rows * list.columns);
    beforehand_.emplace(std::move(list), room);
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
  beforehand_->run(buffers, workspace, nullptr, computed_.in(workspace));
  return {computed_.in(workspace)};
}

}  // namespace hubel::cuda
