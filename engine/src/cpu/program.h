#pragma once

// Runs a list of formulas on a few rows at a time, while those are in the cache.

#include <algorithm>
#include <array>
#include <vector>

#include "core/threads.h"
#include "cpu/epilogue.h"
#include "graph/formula_list.h"

namespace hubel::cpu {

/// The routines of the instruction set in use.
const Routines& routines();

class Program : FormulaList {
 public:
  static Program reader(const Job& job, size_t input) { return Program(FormulaList::reader(job, input)); }
  static Program writer(const Job& job) { return Program(FormulaList::writer(job)); }

  Index rows() const { return FormulaList::rows; }
  Index columns() const { return FormulaList::columns; }
  using FormulaList::is_plain;
  std::optional<Epilogue> as_epilogue() const { return Epilogue::of(*this); }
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
};

/// Runs a program on one thread.
class Evaluator {
 public:
  /// `sums` is where this evaluator starts its sums from zero.
  Evaluator(const Program& program, Buffers buffers, Scratch& scratch, double* sums = nullptr);

  /// A reader fills `block` and a writer takes it. It starts at the first row and column.
  void run(Range rows, Range columns, float* block = nullptr, Index block_stride = 0);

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
