#pragma once

// Winograd's transforms, vectorised across channels. They all follow from the interpolation points:
// 0 if their number is even, then pairs of opposite sign, then infinity.

#include "cpu/simd/inline_formulas.h"

namespace hubel::cpu {
namespace {

/// For each number of points from 4, the pairs that a search found to lose the least precision.
constexpr double pair_points[5][3] = {{1}, {0.375, 1.25}, {0.625, 1.5}, {0.25, 0.875, 1.75}, {0.5, 1, 2}};

template <int n>
struct Points {
  static constexpr int pairs = (n - 1) / 2, zeros = 1 - n % 2;

  constexpr Points() {
    for (int without = 0; without <= pairs; ++without) {
      double product[n]{1};
      for (int p = 0; p < pairs; ++p) {
        for (int k = pairs; k >= 0 && p != without; --k)
          product[k] = (k > 0 ? product[k - 1] : 0) - square(p) * product[k];
      }
      for (int k = 0; k <= pairs; ++k) vanishing[without][k] = static_cast<float>(product[k]);
      double value = 0;
      for (int k = pairs; k >= 0; --k) value = value * (without < pairs ? square(without) : 0) + product[k];
      if (without < pairs) value *= 2 * (zeros == 1 ? square(without) : pair_points[n - 4][without]);
      scales[without] = static_cast<float>(1 / value);
    }
    for (int p = 0; p < pairs; ++p) {
      for (int k = 0; k < n; ++k)
        powers[p][k] = k == 0 ? 1 : static_cast<float>(pair_points[n - 4][p]) * powers[p][k - 1];
    }
  }

  static constexpr double square(int pair) { return pair_points[n - 4][pair] * pair_points[n - 4][pair]; }

  /// The coefficients in x² of the polynomial that is 0 at all pairs but one; in the last row, at all pairs.
  float vanishing[pairs + 1][pairs + 1]{};
  /// The reciprocals of Lagrange's denominators, which the weights carry: of each pair's first point, and of 0.
  float scales[pairs + 1]{};
  float powers[pairs][n]{};
};

template <int n>
constexpr Points<n> points;

/// Multiplies `n` inputs by each point's Lagrange numerator.
template <int n>
struct InputRule {
  static constexpr int in = n, out = n, pairs = Points<n>::pairs, zeros = Points<n>::zeros;

  /// Every second input from `d` on, times a row of `vanishing`.
  HUBEL_INLINE static Vec weighted(const Vec* d, int row) {
    const int degree = row == pairs ? pairs : pairs - 1;
    Vec sum = d[2 * degree];
    HUBEL_UNROLL for (int k = pairs - 1; k >= 0; --k) {
      if (k < degree) sum += points<n>.vanishing[row][k] * d[2 * k];
    }
    return sum;
  }

  HUBEL_INLINE static void apply(const Vec* d, Vec* t) {
    if constexpr (zeros == 1) t[0] = weighted(d, pairs);
    HUBEL_UNROLL for (int p = 0; p < pairs; ++p) {
      const Vec upper = weighted(d + zeros + 1, p);
      const Vec lower = weighted(d + zeros, p);
      t[zeros + 2 * p] = upper + points<n>.powers[p][1] * lower;
      t[zeros + 2 * p + 1] = upper - points<n>.powers[p][1] * lower;
    }
    t[n - 1] = weighted(d + zeros, pairs);
  }
};

/// Evaluates a polynomial with `count` coefficients at the points: for output gradients, or scaled for weights.
template <int n, int count, bool scaled>
struct SpreadRule {
  static constexpr int in = count, out = n, pairs = Points<n>::pairs, zeros = Points<n>::zeros;

  HUBEL_INLINE static void apply(const Vec* c, Vec* t) {
    if constexpr (zeros == 1) t[0] = scaled ? points<n>.scales[pairs] * c[0] : c[0];
    HUBEL_UNROLL for (int p = 0; p < pairs; ++p) {
      Vec parts[2] = {c[0], c[1]};
      HUBEL_UNROLL for (int k = 2; k < count; ++k) parts[k % 2] += points<n>.powers[p][k - k % 2] * c[k];
      const float scale = scaled ? points<n>.scales[p] : 1;
      const Vec even = scale * parts[0];
      const float point = scale * points<n>.powers[p][1];
      t[zeros + 2 * p] = even + point * parts[1];
      // Without the point 0, a pair's denominators differ in sign.
      t[zeros + 2 * p + 1] = scaled && zeros == 0 ? point * parts[1] - even : even - point * parts[1];
    }
    t[n - 1] = c[count - 1];
  }
};

/// The transpose of SpreadRule: for outputs, or scaled for the weights' gradients.
template <int n, int count, bool scaled>
struct GatherRule {
  static constexpr int in = n, out = count, pairs = Points<n>::pairs, zeros = Points<n>::zeros;

  HUBEL_INLINE static void apply(const Vec* t, Vec* c) {
    HUBEL_UNROLL for (int p = 0; p < pairs; ++p) {
      const Vec* const pair = t + zeros + 2 * p;
      const Vec parts[2] = {pair[0] + pair[1], pair[0] - pair[1]};
      HUBEL_UNROLL for (int k = 0; k < count; ++k) {
        const Vec term = (scaled ? points<n>.scales[p] : 1) * points<n>.powers[p][k] *
                         parts[(k + (scaled && zeros == 0 ? 1 : 0)) % 2];
        if (p > 0) {
          c[k] += term;
        } else if (k == 0 && zeros == 1) {
          c[k] = (scaled ? points<n>.scales[pairs] : 1) * t[0] + term;
        } else {
          c[k] = k == count - 1 ? t[n - 1] + term : term;
        }
      }
    }
  }
};

constexpr Index weights_ahead = 4;

/// Applies a rule along the rows of each tile, and then along its columns. Weights have no formulas.
template <class Rule, bool plain = false>
void spread_tiles(const Tiles& given, const Start& given_start) {
  const Tiles t = given;
  const Start start = plain ? Start{given_start.in} : given_start;
  for (Index number = 0; number < t.count; ++number) {
    const Tile tile = t.list[number];
    for (Index c = 0; c < t.channels; c += lanes) {
      Vec half_done[Rule::in][Rule::out];
      Vec line[Rule::in];
      Starter(start, c)([&](const auto& read) {
        HUBEL_ROLLED for (int row = 0; row < Rule::in; ++row) {
          const unsigned present = (tile.rows >> row & 1) != 0 ? tile.columns : 0;
          Index at = tile.offset + row * tile.row;
          HUBEL_UNROLL for (int column = 0; column < Rule::in; ++column, at += tile.column) {
            if (plain) __builtin_prefetch(start.in + at + c + weights_ahead * t.stride, 0, 2);
            line[column] = __builtin_expect(present >> column & 1, 1) != 0 ? read(at) : Vec{};
          }
          Rule::apply(line, half_done[row]);
        }
      });
      float* out = t.planes + number * t.row + c;
      HUBEL_ROLLED for (int column = 0; column < Rule::out; ++column, out += t.plane) {
        Vec done[Rule::out];
        HUBEL_UNROLL for (int row = 0; row < Rule::in; ++row) line[row] = load_once(&half_done[row][column]);
        Rule::apply(line, done);
        HUBEL_UNROLL for (int row = 0; row < Rule::out; ++row) store(out + row * Rule::out * t.plane, done[row]);
      }
    }
  }
}

/// The way back, along the columns and then along the rows.
template <class Rule, bool plain = false>
void gather_tiles(const Tiles& given, const Finish& given_finish) {
  const Tiles t = given;
  const Finish settings = given_finish;
  for (Index number = 0; number < t.count; ++number) {
    const Tile tile = t.list[number];
    for (Index c = 0; c < t.channels; c += lanes) {
      Vec half_done[Rule::in][Rule::out];
      Vec line[Rule::in];
      const float* in = t.planes + number * t.row + c;
      HUBEL_ROLLED for (int column = 0; column < Rule::in; ++column, in += t.plane) {
        HUBEL_UNROLL for (int row = 0; row < Rule::in; ++row) line[row] = load_once(in + row * Rule::in * t.plane);
        Rule::apply(line, half_done[column]);
      }
      const auto store_rows = [&](const auto& finish) __attribute__((always_inline)) {
        HUBEL_ROLLED for (int row = 0; row < Rule::out; ++row) {
          if ((tile.rows >> row & 1) == 0) continue;
          Vec done[Rule::out];
          HUBEL_UNROLL for (int column = 0; column < Rule::in; ++column) line[column] =
              load_once(&half_done[column][row]);
          Rule::apply(line, done);
          Index at = tile.offset + row * tile.row;
          HUBEL_UNROLL for (int column = 0; column < Rule::out; ++column, at += tile.column) {
            if (__builtin_expect(tile.columns >> column & 1, 1) != 0) finish(at, done[column]);
          }
        }
      };
      if constexpr (plain) {
        store_rows([&](Index at, Vec value) {
          __builtin_prefetch(settings.out + at + c + weights_ahead * t.stride, 1);
          store(settings.out + at + c, value, t.channels - c);
        });
      } else {
        Finisher(settings, c, t.channels - c)(store_rows);
      }
    }
  }
}

template <int rule, int tile = winograd_rules[rule].tile, int kernel = winograd_rules[rule].kernel,
          int n = tile + kernel - 1>
constexpr Transforms transforms_of{spread_tiles<InputRule<n>>, spread_tiles<SpreadRule<n, tile, false>>,
                                   spread_tiles<SpreadRule<n, kernel, true>, true>,
                                   gather_tiles<GatherRule<n, tile, false>>,
                                   gather_tiles<GatherRule<n, kernel, true>, true>};

template <int... rules>
constexpr Transforms transform_table[] = {transforms_of<rules>...};

template <int... rules>
constexpr const Transforms* all_transforms() {
  if constexpr (sizeof...(rules) < winograd_rule_count) {
    return all_transforms<rules..., sizeof...(rules)>();
  } else {
    return transform_table<rules...>;
  }
}

}  // namespace
}  // namespace hubel::cpu
