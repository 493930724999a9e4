#pragma once

// A job's formulas and sums, as a list of steps that run on a few rows at a time while those are in
// the cache. A tensor is seen as rows of its innermost stored axis: for images, pixels of channels.

#include <array>
#include <vector>

#include "core/threads.h"
#include "cpu/simd/routines.h"
#include "graph/backend.h"

namespace hubel::cpu {

/// The routines of the instruction set in use.
const Routines& routines();

class Program {
 public:
  /// Gives one of the anchor's inputs.
  static Program reader(const Job& job, size_t input);
  /// Takes the anchor's output, if there is an anchor, and does all that follows it.
  static Program writer(const Job& job);

  Index rows() const { return rows_; }
  Index columns() const { return columns_; }
  /// Whether it only copies between memory and the kernel.
  bool is_plain() const { return plain_ != no_value; }
  /// The cost of one element, roughly in floats moved.
  Index cost() const { return std::ssize(steps_) + std::ssize(sums_); }

  /// How many doubles an evaluator needs for its sums.
  Index sum_count() const { return 2 * std::ssize(sums_) * sum_stride(); }
  /// Adds up the sums of `parts` evaluators, in order, and stores the results.
  void finish_sums(Buffers buffers, double* sums, Index parts) const;

 private:
  friend class Evaluator;
  class Builder;

  struct Slot {
    /// `Block` is the kernel's own memory. `Gathered` is broadcast in some less common way.
    enum class Kind : std::uint8_t { Dense, Channel, Scalar, Gathered, Temporary, Block };
    Kind kind = Kind::Temporary;
    ValueId value = no_value;
    /// For a gathered value, in storage order.
    Dims strides = {};
  };
  struct Step {
    Formula formula = Formula::Copy;
    std::vector<int> operands;
    int target = 0;
    float p = 0, q = 0;
  };
  struct Sum {
    SumKind kind = SumKind::Plain;
    std::vector<int> operands;
    ValueIds outputs;
  };

  Index sum_stride() const { return round_up(columns_, most_lanes) + most_lanes; }

  const Routines* simd_ = &routines();
  Dims stored_dims_;
  Index rows_ = 0, columns_ = 0;
  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<Sum> sums_;
  ValueId plain_ = no_value;
};

/// Runs a program on one thread.
class Evaluator {
 public:
  /// `sums` is where this evaluator starts its sums from zero.
  Evaluator(const Program& program, Buffers buffers, Scratch& scratch, double* sums = nullptr);

  /// A reader fills `block` and a writer takes it. It starts at the first row and column.
  void run(Range rows, Range columns, float* block = nullptr, Index block_stride = 0);

  Index columns() const { return program_.columns_; }
  /// The memory of a plain program.
  float* plain() const { return static_cast<float*>(buffers_[program_.plain_]); }

  /// Calls `visit(address)` for each whole tensor that the program reads or writes.
  template <class Visit>
  void for_each_stream(const Visit& visit) const {
    for (const Program::Slot& slot : program_.slots_) {
      if (slot.kind == Program::Slot::Kind::Dense) visit(static_cast<const float*>(buffers_[slot.value]));
    }
  }

 private:
  void run_chunk(Range rows, Range columns, const float* block, Index block_stride);
  void gather(const Program::Slot& slot, Range rows, Range columns, float* to) const;

  const Program& program_;
  Buffers buffers_;
  double* sums_;
  /// For each slot: where its memory starts, and where the present chunk lies.
  float** bases_;
  Rows* bound_;
};

}  // namespace hubel::cpu
