#pragma once

// This header includes nothing and has internal linkage, so that each instruction set builds its own.

namespace hubel {
namespace {

using Four = float __attribute__((vector_size(16)));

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

/// Moves the `count` vectors' values from place i to place `i << rounds`, rotating the place's bits.
template <int count, int rounds, class Vector>
[[gnu::always_inline]] inline void shuffle_rows(float* to, long to_stride, const float* from, long from_stride) {
  Vector rows[count];
#pragma GCC unroll 16
  for (int r = 0; r < count; ++r) __builtin_memcpy(&rows[r], from + r * from_stride, sizeof(Vector));
#pragma GCC unroll 4
  for (int round = 0; round < rounds; ++round) {
    Vector mixed[count];
#pragma GCC unroll 16
    for (long r = 0; r < count / 2; ++r) {
      mixed[2 * r] = interleave<0>(rows[r], rows[r + count / 2]);
      mixed[2 * r + 1] = interleave<1>(rows[r], rows[r + count / 2]);
    }
#pragma GCC unroll 16
    for (int r = 0; r < count; ++r) rows[r] = mixed[r];
  }
#pragma GCC unroll 16
  for (int r = 0; r < count; ++r) __builtin_memcpy(to + r * to_stride, &rows[r], sizeof(Vector));
}

/// Vector `part` of three that interleave a, b and c.
template <int part, class Vector, int... lane>
[[gnu::always_inline]] inline Vector interleave(Vector a, Vector b, Vector c) {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  constexpr int first = part * lanes;
  if constexpr (sizeof...(lane) < lanes) {
    return interleave<part, Vector, lane..., sizeof...(lane)>(a, b, c);
  } else {
    const Vector two = __builtin_shufflevector(a, b, ((first + lane) / 3 + (first + lane) % 3 % 2 * lanes)...);
    return __builtin_shufflevector(two, c, ((first + lane) % 3 == 2 ? lanes + (first + lane) / 3 : lane)...);
  }
}

/// From three planes of at least a vector's length to colour pixels.
template <class Vector>
void interleave_colours(float* to, const float* from, long plane, long pixels) {
  constexpr long lanes = sizeof(Vector) / sizeof(float);
  for (long first = 0; first < pixels; first += lanes) {
    const long at = first + lanes <= pixels ? first : pixels - lanes;
    Vector in[3];
    for (long c = 0; c < 3; ++c) __builtin_memcpy(&in[c], from + c * plane + at, sizeof(Vector));
    const Vector out[3] = {interleave<0>(in[0], in[1], in[2]), interleave<1>(in[0], in[1], in[2]),
                           interleave<2>(in[0], in[1], in[2])};
    for (long part = 0; part < 3; ++part) __builtin_memcpy(to + 3 * at + part * lanes, &out[part], sizeof(Vector));
  }
}

/// Between planes and pixels of 2, 4 or 8 channels without gaps. Gives false for other shapes.
template <class Vector, bool to_planes, int count = 2>
bool transpose_channels(float* to, const float* from, long plane, long pixels, long channels) {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  if constexpr (count < lanes) {
    if (channels != count || pixels < lanes)
      return transpose_channels<Vector, to_planes, 2 * count>(to, from, plane, pixels, channels);
    for (long first = 0; first < pixels; first += lanes) {
      const long at = first + lanes <= pixels ? first : pixels - lanes;
      if constexpr (to_planes) {
        shuffle_rows<count, __builtin_ctz(lanes), Vector>(to + at, plane, from + at * count, lanes);
      } else {
        shuffle_rows<count, __builtin_ctz(count), Vector>(to + at * count, lanes, from + at, plane);
      }
    }
  }
  return count < lanes;
}

/// to[c][r] = from[r][c], for `rows` by `columns` source values.
template <class Vector>
void transpose_block(float* to, long to_stride, const float* from, long from_stride, long rows, long columns) {
  constexpr long lanes = sizeof(Vector) / sizeof(float);
  if (rows < lanes || columns < lanes) {
    if (rows == 3 && to_stride == 3 && columns >= lanes)
      return interleave_colours<Vector>(to, from, from_stride, columns);
    if (from_stride == columns && transpose_channels<Vector, true>(to, from, to_stride, rows, columns)) return;
    if (to_stride == rows && transpose_channels<Vector, false>(to, from, from_stride, columns, rows)) return;
    if constexpr (lanes > 4) return transpose_block<Four>(to, to_stride, from, from_stride, rows, columns);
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
        shuffle_rows<lanes, __builtin_ctz(lanes), Vector>(to + c * to_stride + r, to_stride, from + r * from_stride + c,
                                                          from_stride);
      }
    }
  }
}

}  // namespace
}  // namespace hubel
