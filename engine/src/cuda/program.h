#pragma once

// A job's formulas and sums, encoded for the kernel that interprets them.

#include <optional>

#include "cuda/divisor.h"
#include "cuda/kernels.h"
#include "graph/formula_list.h"

namespace hubel::cuda {

/// Travels as a kernel's parameter.
struct Program {
  static constexpr int most_slots = 48, most_steps = 16, most_sums = 2;
  using Kind = FormulaList::Slot::Kind;

  struct Slot {
    Kind kind;
    /// A temporary's place among a thread's packs of shared memory, or a gathered value's number.
    std::uint8_t number;
  };
  struct Step {
    Formula formula;
    bool costly;
    std::uint8_t count, operands[most_operands], target;
    float p, q;
  };
  struct Sum {
    SumKind kind;
    std::uint8_t operands[3];
  };
  /// One stored axis of a gathered value, innermost first.
  struct Axis {
    Divisor<Index> size;
    Index stride;
  };

  /// Each sum keeps its centre and two totals in the first packs. The anchor's value comes next.
  HUBEL_SHARED int first_temporary() const { return 3 * sum_count; }

  RowGrid grid;
  int step_count, sum_count, rank;
  /// Where the anchor's value goes if nothing else is to be done.
  float* plain;
  /// As [part][sum][2][column].
  double* totals;
  const Axis* axes;
  float* addresses[most_slots];
  Slot slots[most_slots];
  Step steps[most_steps];
  Sum sums[most_sums];
};

class Formulas {
 public:
  Formulas(FormulaList list, Room& room);
  /// Writes the anchor's value, of this shape, to the `target` that `bind` is given.
  static Formulas storing(const Dims& dims, Room& room);

  Program bind(Buffers buffers, void* workspace, float* target = nullptr) const;
  Index shared_bytes() const;
  /// Adds up the blocks' totals, and stores the results.
  void finish_sums(Buffers buffers, const Program& program) const;
  /// Runs all of it. The anchor's value, if there is one, lies in `from`.
  void run(Buffers buffers, void* workspace, const float* from = nullptr, float* target = nullptr) const;

 private:
  void place_temporaries();

  FormulaList list_;
  Program program_{};
  int temporaries_ = 0;
  Room::Part<double> totals_;
  Table<Program::Axis> axes_;
};

/// An input as a kernel reads it: `x * scale + shift` for each channel, and then perhaps ReLU.
struct Source {
  const float* data = nullptr;
  const float *scale = nullptr, *shift = nullptr;
  bool rectifies = false;
};

/// One of the anchor's inputs. Formulas that do not fit a Source are computed into the workspace first.
class Input {
 public:
  /// `may_transform` is whether the kernel reads a Source, and not plain memory.
  Input(const Job& job, size_t number, Room& room, bool may_transform = true);
  Source bind(Buffers buffers, void* workspace) const;

 private:
  bool fit(const FormulaList& list);

  ValueId data_ = no_value, scale_ = no_value, shift_ = no_value;
  bool rectifies_ = false;
  std::optional<Formulas> beforehand_;
  Room::Part<float> computed_;
};

}  // namespace hubel::cuda
