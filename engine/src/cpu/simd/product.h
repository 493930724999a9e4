#pragma once

// The register-blocked matrix product under every convolution and dense layer.

#include "cpu/simd/backlog.h"
#include "cpu/simd/inline_formulas.h"

namespace hubel::cpu {
namespace {

constexpr int tile_vectors = vector_registers / 8;
/// The steps along the depth between prefetches. A small tile has no time for them in each.
constexpr int turn = 4 / tile_vectors;

/// One product of a stack, and how far the prefetching of the next B has come.
struct Matrices {
  const float *a, *b;
  float* c;
  const char* next_b;
  Index next_b_pace;
};

template <int rows, int vectors, bool b_by_table>
[[gnu::noinline]] void multiply_tiles(const Product& p, Matrices& m, Backlog& backlog, Index top, Index end) {
  for (; top < end; top += rows) {
    hide_counter(top);
    const float* a[rows];
    Vec sums[rows][vectors];
    HUBEL_UNROLL for (int r = 0; r < rows; ++r) {
      a[r] = m.a + p.a_rows[top + r];
      HUBEL_UNROLL for (int v = 0; v < vectors; ++v) {
        sums[r][v] = Vec{};
        if (p.accumulate && v * lanes % most_lanes == 0) __builtin_prefetch(m.c + p.c_rows[top + r] + v * lanes, 1);
      }
    }
    const float* b = m.b;
    const Index* k = p.a_depth;
    const auto step = [&]() __attribute__((always_inline)) {
      Vec columns[vectors];
      if constexpr (b_by_table) b = m.b + p.b_depth[k - p.a_depth];
      HUBEL_UNROLL for (int v = 0; v < vectors; ++v) columns[v] = load(b + v * lanes);
      HUBEL_UNROLL for (int r = 0; r < rows; ++r) {
        const Vec factor = splat(a[r][*k]);
        HUBEL_UNROLL for (int v = 0; v < vectors; ++v) sums[r][v] += factor * columns[v];
      }
      ++k, b += p.b_stride;
    };
    const Index* const last = k + (p.depth & -turn);
    [[maybe_unused]] const char* near = m.next_b;
    [[maybe_unused]] auto [far, far_pace] = take<turn>(backlog, p.depth);
    while (k != last) {
      if constexpr (!b_by_table) {
        if (vectors > 1) __builtin_prefetch(near, 0, 2);
        __builtin_prefetch(far, 0, 2);
        near += m.next_b_pace;
        far += far_pace;
      }
      step();
      if constexpr (turn == 2) step();
    }
    m.next_b = near;
    if (turn == 2 && (p.depth & 1) != 0) step();
    if (p.accumulate) {
      HUBEL_UNROLL for (int r = 0; r < rows; ++r) {
        HUBEL_UNROLL for (int v = 0; v < vectors; ++v) sums[r][v] += load(m.c + p.c_rows[top + r] + v * lanes);
      }
    }
    if (!b_by_table && p.finish != nullptr) {
      HUBEL_UNROLL for (int v = 0; v < vectors; ++v) {
        Finisher(*p.finish, v * lanes, v + 1 < vectors ? lanes : p.columns - v * lanes)(
            [&](const auto& finish) __attribute__((always_inline)) {
              HUBEL_UNROLL for (int r = 0; r < rows; ++r) finish(p.finish_rows[top + r], sums[r][v]);
            });
      }
      continue;
    }
    HUBEL_UNROLL for (int r = 0; r < rows; ++r) {
      HUBEL_UNROLL for (int v = 0; v < vectors; ++v) store(m.c + p.c_rows[top + r] + v * lanes, sums[r][v]);
    }
  }
}

template <int vectors = tile_vectors, bool b_by_table = false>
void multiply(const Product& p, Backlog& backlog) {
  if constexpr (vectors == tile_vectors && !b_by_table) {
    if (p.b_depth != nullptr) return multiply<vectors, true>(p, backlog);
  }
  if constexpr (vectors > 1 && !b_by_table) {
    if (p.columns <= (vectors - 1) * lanes) return multiply<vectors - 1>(p, backlog);
  }
  static constexpr void (*by_rows[tile_rows])(const Product&, Matrices&, Backlog&, Index, Index) = {
      multiply_tiles<1, vectors, b_by_table>, multiply_tiles<2, vectors, b_by_table>,
      multiply_tiles<3, vectors, b_by_table>, multiply_tiles<4, vectors, b_by_table>,
      multiply_tiles<5, vectors, b_by_table>, multiply_tiles<6, vectors, b_by_table>};
  // The tiles share the rows evenly: a very low one would starve the multipliers.
  const Index tiles = (p.rows + tile_rows - 1) / tile_rows;
  const Index high = (p.rows + tiles - 1) / tiles;
  const Index in_high = (p.rows - tiles * (high - 1)) * high;
  const Index pace = least(4 * most_lanes, (4 * turn * vectors * lanes + tiles - 1) / tiles);
  for (Index i = 0; i < p.count; ++i) {
    const float* const b = p.b + i * p.b_step;
    Matrices m{p.a + i * p.a_step, b, p.c + i * p.c_step,
               reinterpret_cast<const char*>(b + (p.count > 1 ? p.b_step : p.depth * p.b_stride)), pace};
    by_rows[high - 1](p, m, backlog, 0, in_high);
    if (in_high < p.rows) by_rows[high - 2](p, m, backlog, in_high, p.rows);
  }
}

}  // namespace
}  // namespace hubel::cpu
