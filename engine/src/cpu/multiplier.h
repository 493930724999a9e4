#pragma once

#include <array>

#include "cpu/boxes.h"

namespace hubel::cpu {

/// Runs one thread's matrix products. While they keep the multipliers busy, it prefetches the next
/// piece of B and the memory that the kernel will need afterwards.
class Multiplier {
 public:
  explicit Multiplier(const Routines& simd) : simd_(simd) {}

  /// Forgets what was queued, and spreads what is queued next over `count` products of this size.
  void expect(Index count, Index rows, Index depth);
  void queue(const void* address, Index bytes);
  /// Queues what a program will touch for a box.
  void queue(const Evaluator& program, const Extent& extent, const Box& box);

  /// For work that is no product of its own: prefetches one of `parts` shares of the queue at once.
  void prefetch_share(Index parts);

  /// Sets the streams itself, and takes any depth.
  void operator()(Product product);

 private:
  Stream take(Index steps);

  struct Stretch {
    const char* at;
    Index bytes;
  };
  const Routines& simd_;
  std::array<Stretch, 128> queue_;
  size_t next_ = 0, count_ = 0;
  Index bytes_left_ = 0, steps_left_ = 0;
};

/// 0, stride, 2 stride and so on.
Dims multiples(Index count, Index stride);

/// Copies a matrix, of which one stride is 1, into rows of `to_stride`.
void pack_matrix(const Routines& simd, float* to, Index to_stride, const float* from, Index row_stride,
                 Index column_stride, Index rows, Index columns);

}  // namespace hubel::cpu
