#pragma once

#include "cpu/multiplier.h"
#include "cpu/winograd_cells.h"

namespace hubel::cpu {

/// A weight gradient in the transformed domain. Rows are channels of dy, columns are channels of x in one of its
/// phases, and the depth runs over tiles. Either of the two may be the side whose tiles overlap.
class PlaneSums {
 public:
  /// For at most this many tiles and rows at a time.
  PlaneSums(const Cells& cells, const Planes& dy, const Planes& x, Index tiles, Index rows);

  Index floats() const { return sums_.floats(); }

  struct Slice {
    float* sums;
    Index rows, columns, phase;
  };
  void add(Multiplier& multiply, const Slice& slice, const float* dy, const float* x, Index tiles,
           bool accumulate) const;
  /// Transforms the sums back, into weights with `channels` for each tap.
  void store(const Slice& slice, float* weights, Index channels) const;

 private:
  const Cells& cells_;
  Planes dy_, x_, sums_;
  Dims rows_, sum_rows_, depth_;
  std::vector<std::vector<Cells::Run>> runs_;
};

}  // namespace hubel::cpu
