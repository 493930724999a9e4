#pragma once

// A job's formulas and sums, encoded for the kernels that run them.

#include <optional>

#include "cuda/divisor.h"
#include "cuda/kernels.h"
#include "graph/formula_list.h"

namespace hubel::cuda {

/// A recipe's values: dense ones, those for each channel, scalars, temporaries, and the anchor's result.
/// Each kind is numbered in the order of first use.
namespace slots {
enum Name : std::uint8_t { d0, d1, d2, d3, d4, d5, d6, d7, c0, c1, c2, c3, s0, s1, s2, t0, t1, t2, made, count };
}

/// Each step's formula, operands and target, and then each sum's kind and operands.
using Signature = std::vector<int>;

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

  /// The grid's rows are the bundles.
  Bundles bundles;
  RowGrid grid;
  int step_count, sum_count, rank;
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
  /// With `image_pixels`, a bundle is one pixel of several images.
  Formulas(const FormulaList& list, Room& room, Index image_pixels = 0);
  /// The anchor's side of the list lies in memory, at the `loose` that `run` is given.
  static Formulas through_memory(FormulaList list, Room& room);
  /// Copies the anchor's result, of this shape, to the `loose` that `bind` is given.
  static FormulaList storing(const Dims& dims);
  /// Empty if the list's values do not fit a recipe's.
  static Signature signature(const FormulaList& list);

  bool is_compiled() const { return compiled_ != nullptr; }
  Program bind(Buffers buffers, void* workspace, float* loose = nullptr) const;
  /// Adds up the blocks' totals, and stores the results.
  void finish_sums(Buffers buffers, const Program& program) const;
  /// Runs all of a list that has no anchor's side.
  void run(Buffers buffers, void* workspace, float* loose = nullptr) const;

 private:
  using Launch = void (*)(const Program&);
  static Launch find_launch(const Signature& signature);
  void place_temporaries();

  FormulaList list_;
  Program program_{};
  /// Null if it must be interpreted.
  Launch compiled_ = nullptr;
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
