#pragma once

// This header includes nothing and has internal linkage, so that each instruction set builds its own.

namespace hubel {
namespace {

/// Interleaves the lower halves of two vectors, or with `half` 1 the upper ones.
template <int half, class Vector, int... lane>
[[gnu::always_inline]] inline Vector interleave(Vector a, Vector b) {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  if constexpr (sizeof...(lane) < lanes) {
    return interleave<half, Vector, lane..., sizeof...(lane)>(a, b);
  } else {
    return __builtin_shufflevector(a, b, (half * lanes / 2 + lane / 2 + lane % 2 * lanes)...);
  }
}

template <class Vector>
[[gnu::always_inline]] inline void transpose_square(float* to, long to_stride, const float* from, long from_stride) {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  Vector rows[lanes];
#pragma GCC unroll 16
  for (int r = 0; r < lanes; ++r) __builtin_memcpy(&rows[r], from + r * from_stride, sizeof(Vector));
#pragma GCC unroll 4
  for (int round = 1; round < lanes; round *= 2) {
    Vector mixed[lanes];
#pragma GCC unroll 16
    for (long r = 0; r < lanes / 2; ++r) {
      mixed[2 * r] = interleave<0>(rows[r], rows[r + lanes / 2]);
      mixed[2 * r + 1] = interleave<1>(rows[r], rows[r + lanes / 2]);
    }
#pragma GCC unroll 16
    for (int r = 0; r < lanes; ++r) rows[r] = mixed[r];
  }
#pragma GCC unroll 16
  for (int r = 0; r < lanes; ++r) __builtin_memcpy(to + r * to_stride, &rows[r], sizeof(Vector));
}

/// to[c][r] = from[r][c], for `rows` by `columns` source values.
template <class Vector>
void transpose_block(float* to, long to_stride, const float* from, long from_stride, long rows, long columns) {
  constexpr long lanes = sizeof(Vector) / sizeof(float);
  if (rows < lanes || columns < lanes) {
    const bool wide = columns > rows;
    for (long outer = 0; outer < (wide ? rows : columns); ++outer) {
      for (long c = 0; wide && c < columns; ++c) to[c * to_stride + outer] = from[outer * from_stride + c];
      for (long r = 0; !wide && r < rows; ++r) to[outer * to_stride + r] = from[r * from_stride + outer];
    }
    return;
  }
  // Bands of a cache line's height; the last squares step back to overlap the ones before.
  constexpr long band = 16;
  for (long top = 0; top < rows; top += band) {
    for (long left = 0; left < columns; left += lanes) {
      const long c = left + lanes <= columns ? left : columns - lanes;
      for (long row = top; row < top + band && row < rows; row += lanes) {
        const long r = row + lanes <= rows ? row : rows - lanes;
        transpose_square<Vector>(to + c * to_stride + r, to_stride, from + r * from_stride + c, from_stride);
      }
    }
  }
}

}  // namespace
}  // namespace hubel
