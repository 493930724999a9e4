#pragma once

// Loops along rows: formulas, sums per column, softmax and the optimisers' updates.

#include "cpu/simd/elementary.h"

namespace hubel::cpu {
namespace {

/// Whether this operand is one that may come from memory, rather than a value for each channel.
constexpr bool may_stream(Formula formula, int operand) {
  if (formula == Formula::Affine || formula == Formula::AffineRelu) return operand == 0;
  if (formula == Formula::Blend) return operand == 0 || operand == 2;
  return formula != Formula::AffineReluGrad || operand < 2;
}

template <Formula formula>
void apply_formula(const FormulaCall& call) {
  constexpr int count = formula_traits[static_cast<int>(formula)].operands;
  Rows in[count + 1];
  Index ahead[count + 1];
  // A cheap formula goes through whole cache lines in a leaner loop, if no operand is a single number.
  Index in_lines = formula_traits[static_cast<int>(formula)].costly ? 0 : call.columns & -most_lanes;
  HUBEL_UNROLL for (int i = 0; i < count; ++i) {
    in[i] = call.in[i];
    ahead[i] = call.in_ahead[i];
    in_lines &= in[i].mask;
  }
  const Vec p = splat(call.p);
  const Vec q = splat(call.q);
  const Index columns = call.columns;
  const Index out_stride = call.out_stride;
  const Index out_ahead = call.out_ahead;
  float* out = call.out;
  for (Index left = call.rows; left > 0; --left, out += out_stride) {
    const auto apply = [&](Index c, Index width, bool masks, bool prefetches) __attribute__((always_inline)) {
      Vec operands[count + 1];
      HUBEL_UNROLL for (int i = 0; i < count; ++i) {
        const float* const at = in[i].data + (masks ? c & in[i].mask : c);
        if (prefetches && may_stream(formula, i)) __builtin_prefetch(at + ahead[i], 0, 2);
        operands[i] = load(at, width);
      }
      if (prefetches) __builtin_prefetch(out + c + out_ahead, 1);
      store(out + c, evaluate<formula, Math>(operands, p, q), width);
    };
    for (Index c = 0; c < in_lines; c += most_lanes) {
      HUBEL_UNROLL for (int at = 0; at < most_lanes; at += lanes) apply(c + at, lanes, false, at == 0);
    }
    for (Index c = in_lines; c < columns; c += lanes) apply(c, columns - c, true, true);
    HUBEL_UNROLL for (int i = 0; i < count; ++i) in[i].data += in[i].stride;
  }
}

/// Sums a few rows in single precision, and adds that to the totals in double. Moments are taken
/// about the first of those rows, so that a large mean cancels before any rounding.
template <SumKind kind>
HUBEL_INLINE void sum_some_rows(const SumCall& call, Index top, Index rows, Index c) {
  const auto at = [&](int input, Index r) {
    return load(call.in[input].data + (top + r) * call.in[input].stride + (c & call.in[input].mask), call.columns - c);
  };
  const Ints valid = first_lanes(call.columns - c);
  Vec centre{};
  if constexpr (kind != SumKind::Plain) centre = valid ? at(kind == SumKind::Moments ? 0 : 2, 0) : Vec{};
  Vec first[2]{};
  Vec second[2]{};
  const auto add_row = [&](Index r, int chain) {
    const Vec value = kind == SumKind::Moments ? at(0, r) - centre : at(0, r);
    first[chain] += value;
    if constexpr (kind == SumKind::Moments) second[chain] += value * value;
    if constexpr (kind == SumKind::Covariance) second[chain] += value * (at(1, r) - centre);
  };
  for (Index r = 0; r + 1 < rows; r += 2) {
    add_row(r, 0);
    add_row(r + 1, 1);
  }
  if (rows % 2 != 0) add_row(rows - 1, 0);
  const Vec linear = valid ? first[0] + first[1] : Vec{};
  const Vec quadratic = valid ? second[0] + second[1] : Vec{};
  if constexpr (kind == SumKind::Moments) {
    HUBEL_UNROLL for (int half = 0; half < 2; ++half) {
      const Doubles total = widen(centre, half) * static_cast<double>(rows) + widen(linear, half);
      add_to(call.first + c, half, total);
      add_to(call.second + c, half, widen(quadratic, half) + widen(centre, half) * (total + widen(linear, half)));
    }
  } else {
    add_to(call.first + c, linear);
    if constexpr (kind == SumKind::Covariance) add_to(call.second + c, quadratic);
  }
}

template <SumKind kind>
void sum_columns(const SumCall& call) {
  constexpr Index rows_at_once = 64;
  for (Index top = 0; top < call.rows; top += rows_at_once) {
    for (Index c = 0; c < call.columns; c += lanes)
      sum_some_rows<kind>(call, top, least(rows_at_once, call.rows - top), c);
  }
}

constexpr Index most_turned_columns = 48;

/// The softmax of a vector's worth of short rows, turned so that each lane holds one row.
inline void softmax_turned(const float* in, Index columns, float* maxima, float* sums, float* out, const float* scale) {
  Vec values[most_turned_columns];
  constexpr int rounds = __builtin_ctz(lanes);
  for (Index c = 0; c < columns; c += lanes)
    shuffle_rows<lanes, rounds, Vec>(reinterpret_cast<float*>(values + c), lanes, in + c, columns);
  Vec top = splat(-infinity);
  for (Index c = 0; c < columns; ++c) top = top > values[c] ? top : values[c];
  Vec total{};
  for (Index c = 0; c < columns; ++c) total += values[c] = Math::exp(values[c] - top);
  store(maxima, top);
  store(sums, total);
  if (out == nullptr) return;
  const Vec factor = load(scale) / total;
  for (Index c = 0; c < columns; ++c) values[c] *= factor;
  for (Index c = 0; c < columns; c += lanes) {
    Vec rows[lanes];
    shuffle_rows<lanes, rounds, Vec>(reinterpret_cast<float*>(rows), lanes, reinterpret_cast<float*>(values + c),
                                     lanes);
    HUBEL_UNROLL for (int r = 0; r < lanes; ++r) store(out + r * columns + c, rows[r], columns - c);
  }
}

inline void softmax_rows(const float* in, Index rows, Index columns, float* maxima, float* sums, float* out,
                         const float* scale) {
  if (columns <= most_turned_columns && rows >= lanes) {
    for (Index next = 0; next < rows; next += lanes) {
      const Index r = least(next, rows - lanes);
      for (Index c = 0; c < columns * lanes; c += most_lanes) __builtin_prefetch(in + (r + 4 * lanes) * columns + c);
      softmax_turned(in + r * columns, columns, maxima + r, sums + r, out == nullptr ? out : out + r * columns,
                     out == nullptr ? scale : scale + r);
    }
    return;
  }
  const auto at = [&](Index r, Index c) {
    return first_lanes(columns - c) ? load(in + r * columns + c) : splat(-infinity);
  };
  const auto larger = [](Vec a, Vec b) { return a > b ? a : b; };
  // Separate loops let the rows' long dependency chains overlap.
  for (Index r = 0; r < rows; ++r) {
    Vec top = at(r, 0);
    for (Index c = lanes; c < columns; c += lanes) top = larger(top, at(r, c));
    maxima[r] = fold(top, larger);
  }
  for (Index r = 0; r < rows; ++r) {
    Vec total{};
    for (Index c = 0; c < columns; c += lanes) {
      const Vec power = Math::exp(at(r, c) - maxima[r]);
      total += power;
      if (out != nullptr) store(out + r * columns + c, power, columns - c);
    }
    sums[r] = fold(total, [](Vec a, Vec b) { return a + b; });
  }
  for (Index r = 0; out != nullptr && r < rows; ++r) {
    const float factor = scale[r] / sums[r];
    for (Index c = 0; c < columns; ++c) out[r * columns + c] *= factor;
  }
}

inline double squared_norm(const float* values, Index count) {
  constexpr Index chains = 4;
  Doubles totals[chains]{};
  const auto add = [&](Index chain, Vec x) {
    HUBEL_UNROLL for (int half = 0; half < 2; ++half) totals[chain + half] += widen(x, half) * widen(x, half);
  };
  Index i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    add(0, load(values + i));
    add(2, load(values + i + lanes));
  }
  for (; i < count; i += lanes) add(0, first_lanes(count - i) ? load(values + i) : Vec{});
  const Doubles all = (totals[0] + totals[1]) + (totals[2] + totals[3]);
  double total = 0;
  for (int lane = 0; lane < lanes / 2; ++lane) total += all[lane];
  return total;
}

inline void update_weights(const Update& settings, float gradient_scale, Index begin, Index end) {
  const Update u = settings;
  for (Index i = begin; i < end; i += lanes) {
    descend<Math>(
        u, gradient_scale, [&](const float* array) { return load(array + i); },
        [&](float* array, Vec values) { store(array + i, values, end - i); });
  }
}

}  // namespace
}  // namespace hubel::cpu
