#pragma once

// Windows that slide over each channel apart: depthwise convolution, perceptrons, resizing and pooling.

#include "cpu/simd/elementary.h"

namespace hubel::cpu {
namespace {

HUBEL_INLINE Vec load_and_look_ahead(const float* at, Index ahead) {
  __builtin_prefetch(at + ahead, 0, 2);
  return load(at);
}

template <int pixels, int known_taps>
HUBEL_INLINE void slide_pixels(const Slide& s, Index first, const float* weights, Index weight_stride) {
  const Index taps = known_taps != 0 ? known_taps : s.tap_count;
  const float* in[pixels];
  float* out[pixels];
  HUBEL_UNROLL for (int p = 0; p < pixels; ++p) {
    in[p] = s.in + s.in_pixels[first + p];
    out[p] = s.out + s.out_pixels[first + p];
  }
  for (Index c = 0; c < s.channels; c += lanes) {
    Vec sums[pixels];
    HUBEL_UNROLL for (int p = 0; p < pixels; ++p) sums[p] = load(weights + taps * weight_stride + c);
    for (Index t = 0; t < taps; ++t) {
      const Vec weight = load(weights + t * weight_stride + c);
      HUBEL_UNROLL for (int p = 0; p < pixels; ++p) {
        const float* const at = in[p] + s.taps[t] + c;
        sums[p] += weight * (known_taps != 0 || s.ahead != 0 ? load_and_look_ahead(at, s.ahead) : load(at));
      }
    }
    HUBEL_UNROLL for (int p = 0; p < pixels; ++p) store(out[p] + c, sums[p], s.channels - c);
  }
}

/// The tap counts of 2 x 2 pooling and of its gradient are built in; 0 stands for any.
template <int known_taps = 0>
void slide(const Slide& given, const float* weights, Index weight_stride) {
  if (known_taps == 0 && given.tap_count == 1) return slide<1>(given, weights, weight_stride);
  if (known_taps == 0 && given.tap_count == 4) return slide<4>(given, weights, weight_stride);
  const Slide s = given;
  constexpr int at_once = 4;
  Index p = 0;
  for (; p + at_once <= s.pixels; p += at_once) slide_pixels<at_once, known_taps>(s, p, weights, weight_stride);
  for (; p < s.pixels; ++p) slide_pixels<1, known_taps>(s, p, weights, weight_stride);
}

/// Weights that all channels share need one vector of sums, so memory is read in its own order.
template <int taps, bool shared>
void correlate_taps(const Slide& s, Index first, double* sums, Index sum_stride) {
  const float* in[taps];
  HUBEL_UNROLL for (int t = 0; t < taps; ++t) in[t] = s.in + s.taps[first + t];
  const Index width = shared ? s.channels : lanes;
  for (Index left = 0; left < s.channels; left += width) {
    Vec products[taps]{};
    Vec total{};
    for (Index p = 0; p < s.pixels; ++p) {
      const auto add = [&](Index c, const auto& keep) {
        const Vec gradient = keep(load(s.out + s.out_pixels[p] + c));
        total += gradient;
        HUBEL_UNROLL for (int t = 0; t < taps; ++t) {
          const float* const at = in[t] + s.in_pixels[p] + c;
          products[t] += gradient * keep(taps == 4 ? load_and_look_ahead(at, s.ahead) : load(at));
        }
      };
      Index c = left;
      for (; c + lanes <= left + width; c += lanes) add(c, [](Vec x) { return x; });
      if (c < left + width) add(c, [valid = first_lanes(width - c)](Vec x) { return valid ? x : Vec{}; });
    }
    HUBEL_UNROLL for (int t = 0; t < taps; ++t) add_to(sums + (first + t) * sum_stride + left, products[t]);
    if (first == 0) add_to(sums + s.tap_count * sum_stride + left, total);
  }
}

template <bool shared>
void correlate(const Slide& s, double* sums, Index sum_stride) {
  Index t = 0;
  for (; !shared && t + 9 <= s.tap_count; t += 9) correlate_taps<9, false>(s, t, sums, sum_stride);
  for (; t + 4 <= s.tap_count; t += 4) correlate_taps<4, shared>(s, t, sums, sum_stride);
  for (; t < s.tap_count; ++t) correlate_taps<1, shared>(s, t, sums, sum_stride);
}

inline void mix_pixels(const Mix& given) {
  const Mix m = given;
  for (Index pixel = 0; pixel < m.pixels; ++pixel) {
    float* const out = m.out + pixel * m.channels;
    // Terms go in pairs, which is all that most pixels have.
    for (Index first = m.starts[pixel], t = first, end = m.starts[pixel + 1]; t < end || t == first; t += 2) {
      const float* const a = m.in + (t < end ? m.offsets[t] : 0);
      const float* const b = m.in + (t + 1 < end ? m.offsets[t + 1] : 0);
      for (Index c = 0; c < m.channels; c += lanes) {
        Vec sum = t > first ? load(out + c) : Vec{};
        if (t < end) sum += m.weights[t] * load(a + c);
        if (t + 1 < end) sum += m.weights[t + 1] * load(b + c);
        store(out + c, sum, m.channels - c);
      }
    }
  }
}

/// Summing each row apart keeps a large window accurate, and taking one at a time keeps it in the cache.
template <int side>
HUBEL_INLINE void average_window(const PoolRow& p, const Span& columns, float* out) {
  const Index height = side != 0 ? side : p.rows.count;
  const Index width = side != 0 ? side : columns.count;
  constexpr Index band = side != 0 ? side : 1;
  for (Index top = 0; top < height; top += band) {
    const float share = top + band == height ? p.rows.reciprocal * columns.reciprocal : 1;
    const float* const corner = p.in + (p.rows.first + top) * p.in_row + columns.first * p.in_pixel;
    for (Index c = 0; c < p.channels; c += lanes) {
      Vec total = top > 0 ? load(out + c) : Vec{};
      for (Index i = 0; i < band; ++i) {
        Vec row{};
        for (Index j = 0; j < width; ++j)
          row += load_and_look_ahead(corner + i * p.in_row + j * p.in_pixel + c, side != 0 ? p.ahead : p.in_row);
        total += row;
      }
      store(out + c, total * share, p.channels - c);
    }
  }
}

/// One window's channels. A `side` other than 0 promises a square window of that size.
template <Pooling kind, int side>
HUBEL_INLINE void pool_window(const PoolRow& p, const Span& columns, float* out) {
  if constexpr (kind == Pooling::Average) return average_window<side>(p, columns, out);
  const Index height = side != 0 ? side : p.rows.count;
  const Index width = side != 0 ? side : columns.count;
  const float share = p.rows.reciprocal * columns.reciprocal;
  const auto for_each_tap = [&](const auto& visit) {
    for (Index i = 0; i < height; ++i) {
      for (Index j = 0; j < width; ++j) {
        visit(p.rows.first + i * p.rows.step, columns.first + j * columns.step, static_cast<int>(i * width + j));
      }
    }
  };
  for (Index c = 0; c < p.channels; c += lanes) {
    const auto input = [&](Index y, Index x) {
      return load_and_look_ahead(p.in + y * p.in_row + x * p.in_pixel + c, p.ahead);
    };
    const auto add_gradient = [&](Index y, Index x, Vec gradient) {
      float* const to = p.in_grad + y * p.grad_row + x * p.channels + c;
      store(to, p.adds ? load(to) + gradient : gradient, p.channels - c);
    };
    if constexpr (kind == Pooling::AverageGradient) {
      const Vec gradient = load(out + c) * share;
      for_each_tap([&](Index y, Index x, int) { add_gradient(y, x, gradient); });
    } else {
      // As in PyTorch, the winner is the last NaN, or else the first maximum.
      Vec best = splat(-infinity);
      Ints winner{};
      Ints last_nan = Ints{} - 1;
      for_each_tap([&](Index y, Index x, int tap) {
        const Vec value = input(y, x);
        winner = value > best ? Ints{} + tap : winner;
        best = value > best ? value : best;
        last_nan = Math::is_nan(value) ? Ints{} + tap : last_nan;
      });
      winner = last_nan < 0 ? winner : last_nan;
      if constexpr (kind == Pooling::Max) {
        store(out + c, last_nan < 0 ? best : splat(__builtin_nanf("")), p.channels - c);
      } else {
        const Vec gradient = load(out + c);
        for_each_tap([&](Index y, Index x, int tap) { add_gradient(y, x, winner == tap ? gradient : Vec{}); });
      }
    }
  }
}

template <Pooling kind>
[[gnu::flatten]] void pool_row(const PoolRow& row) {
  const PoolRow p = row;
  for (Index window = 0; window < p.windows; ++window) {
    const Span columns = p.columns[window];
    float* const out = p.out + window * p.channels;
    if (p.rows.count == 2 && columns.count == 2) {
      pool_window<kind, 2>(p, columns, out);
    } else if (p.rows.count == 3 && columns.count == 3) {
      pool_window<kind, 3>(p, columns, out);
    } else {
      pool_window<kind, 0>(p, columns, out);
    }
  }
}

}  // namespace
}  // namespace hubel::cpu
