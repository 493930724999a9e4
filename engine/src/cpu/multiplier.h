#pragma once

#include "cpu/prefetcher.h"

namespace hubel::cpu {

/// Runs one thread's matrix products, which prefetch the next piece of B and what is queued.
class Multiplier : public Prefetcher {
 public:
  explicit Multiplier(const Routines& simd) : simd_(simd) {}

  /// The steps of `count` products of this size.
  static Index steps(Index count, Index rows, Index depth) { return count * ceil_div(rows, tile_rows) * depth; }

  /// Takes any depth.
  void operator()(const Product& product);

 private:
  const Routines& simd_;
};

/// 0, stride, 2 stride and so on.
Dims multiples(Index count, Index stride);

/// Copies a matrix, of which one stride is 1, into rows of `to_stride`. It prefetches the rows that follow.
void pack_matrix(const Routines& simd, float* to, Index to_stride, const float* from, Index row_stride,
                 Index column_stride, Index rows, Index columns);

}  // namespace hubel::cpu
