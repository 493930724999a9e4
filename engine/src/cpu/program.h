#pragma once

// Runs a list of formulas on a few rows at a time, while those are in the cache.

#include <algorithm>
#include <array>
#include <vector>

#include "core/threads.h"
#include "cpu/inline_formulas.h"
#include "graph/formula_list.h"

namespace hubel::cpu {

/// The routines of the instruction set in use.
const Routines& routines();

class Program : FormulaList {
 public:
  static Program reader(const Job& job, size_t input);
  static Program writer(const Job& job);

  Index rows() const { return FormulaList::rows; }
  Index columns() const { return FormulaList::columns; }
  using FormulaList::is_plain;
  /// Whether a kernel can do without a block: a reader's formulas fit a Start, or a writer's first ones a Finish.
  bool runs_inline() const { return runs_inline_; }
  bool has_prologue() const { return prologue_.has_value(); }
  /// The cost of one element, roughly in floats moved.
  Index cost() const { return std::ssize(steps) + std::ssize(sums); }

  /// The floats of whole tensors that it reads and writes for each row.
  Index traffic() const {
    const auto is_dense = [](const Slot& slot) { return slot.kind == Slot::Kind::Dense; };
    return columns() * (joined.empty() ? std::ranges::count_if(slots, is_dense) : 1);
  }

  /// How many doubles an evaluator needs for its sums.
  Index sum_count() const { return 2 * std::ssize(sums) * sum_stride(); }
  /// Adds up the totals of `parts` evaluators, in order, and stores the results.
  void finish_sums(Buffers buffers, double* totals, Index parts) const;

 private:
  friend class Evaluator;
  explicit Program(FormulaList list) : FormulaList(std::move(list)) {}
  Index sum_stride() const { return round_up(columns(), most_lanes) + most_lanes; }

  const Routines* simd_ = &routines();
  std::optional<Prologue> prologue_;
  std::optional<Epilogue> epilogue_;
  bool runs_inline_ = false;
};

/// Runs a program on one thread.
class Evaluator {
 public:
  /// `sums` is where this evaluator starts its sums from zero.
  Evaluator(const Program& program, Buffers buffers, Scratch& scratch, double* sums = nullptr);

  /// A reader fills `block` and a writer takes it. It starts at the first row and column.
  void run(Range rows, Range columns, float* block = nullptr, Index block_stride = 0);

  bool runs_inline() const { return program_.runs_inline_; }
  /// For such a reader: calls `visit(start, columns, some)` for each tensor with `columns` that has some of these.
  template <class Visit>
  void for_each_start(Range wanted, const Visit& visit) const {
    if (program_.prologue_) return visit(start(0, wanted.begin), columns(), wanted);
    for_each_joined(wanted, [&](const float* values, Index width, Range some) { visit(Start{values}, width, some); });
  }
  /// For a reader with a prologue, from this row and column on.
  Start start(Index row, Index column) const;
  /// For such a writer, from this row and column on. `run_rest` must follow on what it has stored.
  Finish finish(Index row, Index column) const;
  bool has_rest() const {
    return program_.epilogue_ && (program_.epilogue_->steps < program_.steps.size() || !program_.sums.empty());
  }
  void run_rest(Range rows, Range columns) {
    if (has_rest()) run(rows, columns);
  }

  Index columns() const { return program_.columns(); }
  /// The memory of a plain program.
  float* plain() const { return static_cast<float*>(buffers_[program_.plain]); }

  /// Calls `visit(address, columns)` for each whole tensor that the program reads or writes.
  template <class Visit>
  void for_each_stream(const Visit& visit) const {
    for (const FormulaList::Slot& slot : program_.slots) {
      if (slot.kind == FormulaList::Slot::Kind::Dense) visit(buffer(buffers_, slot.value), columns());
    }
    for (const auto& [value, width] : program_.joined) visit(buffer(buffers_, value), width);
  }

 private:
  template <class Visit>
  void for_each_joined(Range wanted, const Visit& visit) const {
    Index first = 0;
    for (const auto& [value, width] : program_.joined) {
      const Range own{std::max(wanted.begin, first), std::min(wanted.end, first + width)};
      if (own.size() > 0) visit(buffer(buffers_, value) + own.begin - first, width, own);
      first += width;
    }
  }
  /// Without a block, a writer with an anchor goes on from its epilogue.
  void run_chunk(Range rows, Range columns, const float* block, Index block_stride);
  void gather(const FormulaList::Slot& slot, Range rows, Range columns, float* to) const;

  const Program& program_;
  Buffers buffers_;
  double* sums_;
  /// For each slot: where its memory starts, and where the present chunk lies.
  float** bases_;
  Rows* bound_;
};

}  // namespace hubel::cpu
