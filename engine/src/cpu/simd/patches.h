#pragma once

// Receptive fields as rows of a small matrix, and the product that suits few output channels.

#include "cpu/simd/vector.h"

namespace hubel::cpu {
namespace {

/// Copies `count` runs of `floats` values. Each copy is `step` wide, and the next overwrites its excess.
template <Index step>
HUBEL_INLINE void copy_runs(float* to, const float* from, const Index* offsets, Index count, Index floats) {
  for (const Index* end = offsets + count; offsets != end; ++offsets, to += floats) {
    Index i = 0;
    do {
      __builtin_memcpy(to + i, from + *offsets + i, step * sizeof(float));
    } while (step == lanes && (i += step) < floats);
  }
}

template <Index tap_step>
void gather_patches_by(const Patches& given) {
  const Patches p = given;
  for (Index pixel = 0; pixel < p.pixels; ++pixel) {
    float* const to = p.patches + pixel * p.stride;
    const float* const from = p.image + p.origins[pixel];
    if (p.fields[pixel] == p.square) {
      copy_runs<lanes>(to, from, p.runs, p.run_count, p.run_floats);
    } else {
      copy_runs<tap_step>(to, from, p.fields[pixel], p.taps, p.channels);
    }
  }
}

inline void gather_patches(const Patches& p) {
  if (p.channels <= 4) return gather_patches_by<4>(p);
  if (p.channels <= 8) return gather_patches_by<(lanes < 8 ? lanes : 8)>(p);
  gather_patches_by<lanes>(p);
}

inline void scatter_patches(const Patches& given) {
  const Patches p = given;
  for (Index pixel = 0; pixel < p.pixels; ++pixel) {
    const float* from = p.patches + pixel * p.stride;
    for (Index tap = 0; tap < p.taps; ++tap, from += p.channels) {
      float* const to = p.image + p.origins[pixel] + p.fields[pixel][tap];
      for (Index c = 0; c < p.channels; c += lanes) store(to + c, load(to + c) + load(from + c));
    }
  }
}

/// Lane i of the result is the sum of the lanes of `sums[i]`.
HUBEL_INLINE Vec sum_each(Vec* sums) {
  HUBEL_UNROLL for (int count = lanes / 2; count >= 1; count /= 2) {
    HUBEL_UNROLL for (int i = 0; i < count; ++i) sums[i] =
        interleave<0>(sums[i], sums[i + count]) + interleave<1>(sums[i], sums[i + count]);
  }
  return sums[0];
}

/// A tile has a vector of partial sums for each of `lanes` results. Past an edge it repeats the last row.
inline void dot_products(const Dots& given) {
  const Dots d = given;
  constexpr Index across = 4;
  constexpr Index down = lanes / across;
  const Index whole = d.depth - d.depth % lanes;
  const Ints tail = first_lanes(d.depth - whole);
  for (Index left = 0; left < d.columns; left += across) {
    const float* b[across];
    HUBEL_UNROLL for (Index n = 0; n < across; ++n) b[n] = d.b + d.b_rows[least(left + n, d.columns - 1)];
    for (Index top = 0; top < d.rows; top += down) {
      const float* a[down];
      HUBEL_UNROLL for (Index r = 0; r < down; ++r) a[r] = d.a + d.a_rows[least(top + r, d.rows - 1)];
      Vec sums[lanes];
      HUBEL_UNROLL for (Vec& sum : sums) sum = Vec{};
      const auto add = [&](Index k, const auto& read) {
        Vec columns[across];
        HUBEL_UNROLL for (Index n = 0; n < across; ++n) columns[n] = read(b[n] + k);
        HUBEL_UNROLL for (Index r = 0; r < down; ++r) {
          const Vec row = read(a[r] + k);
          HUBEL_UNROLL for (Index n = 0; n < across; ++n) sums[r * across + n] += row * columns[n];
        }
      };
      for (Index k = 0; k < whole; k += lanes) add(k, [](const float* at) { return load(at); });
      if (whole < d.depth) add(whole, [&](const float* at) { return tail ? load(at) : Vec{}; });
      const Vec results = sum_each(sums);
      HUBEL_UNROLL for (Index r = 0; r < down; ++r) {
        if (top + r >= d.rows) break;
        float* const to = d.c + (top + r) * d.c_stride + left;
        Four row = load<Four>(reinterpret_cast<const float*>(&results) + r * across);
        if (d.accumulate) row += load<Four>(to);
        __builtin_memcpy(to, &row, sizeof row);
      }
    }
  }
}

}  // namespace
}  // namespace hubel::cpu
