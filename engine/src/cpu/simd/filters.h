#pragma once

// Depthwise filters of the common widths, a row at a time. Neighbouring windows share their loads.

#include "cpu/simd/backlog.h"
#include "cpu/simd/inline_formulas.h"

namespace hubel::cpu {
namespace {

/// Tap k of output p reads input `(p * stride + k) / spread`, where that is whole.
template <int width, int stride, int spread, FilterTask task>
struct Filter {
  static constexpr bool convolves = task != FilterTask::Weights, correlates = task != FilterTask::Outputs;
  static constexpr int pixels = task == FilterTask::Both && vector_registers < 32 ? 4 : spread == 2 ? 8 : 7;
  static constexpr int span = ((pixels - 1) * stride + width - 1) / spread + 1;

  HUBEL_INLINE static bool lies_within(Index at, Index count) {
    return static_cast<__UINT64_TYPE__>(at) < static_cast<__UINT64_TYPE__>(count);
  }

  template <bool at_edge>
  HUBEL_INLINE static void multiply(const FilterRow& f, Index left, Index c, const Vec* others, Vec* sums) {
    for (Index row = 0; row < f.rows; ++row) {
      const Index kernel_row = f.kernel_rows[row] * width * f.weight_stride + c;
      Vec taps[width]{};
      Vec gradients[width]{};
      HUBEL_UNROLL for (int k = 0; k < width; ++k) {
        if (convolves) taps[k] = load(f.weights + kernel_row + k * f.weight_stride);
        if (correlates) gradients[k] = load(f.gradients + kernel_row + k * f.weight_stride);
      }
      Index at = left * f.channels + c;
      _Pragma("GCC unroll 32") for (int j = 0; j < span; ++j, at += f.channels) {
        if (at_edge && !lies_within(left + j, f.inputs)) continue;
        const Vec value = load_once(f.in[row] + at);
        HUBEL_UNROLL for (int k = 0; k < width; ++k) {
          const int p = (j * spread - k) / stride;
          if (j * spread < k || (j * spread - k) % stride != 0 || p >= pixels) continue;
          if (convolves) sums[p] += taps[k] * value;
          if (correlates) gradients[k] += others[p] * value;
        }
      }
      HUBEL_UNROLL for (int k = 0; k < width; ++k) {
        if (correlates) store(f.gradients + kernel_row + k * f.weight_stride, gradients[k]);
      }
    }
  }

  static void row(const FilterRow& given, Backlog& backlog) {
    const FilterRow f = given;
    const Index channels = f.channels;
    for (Index first = spread == 2 ? -(f.padding & 1) : 0; first < f.outputs; first += pixels) {
      const Index left = (first * stride - f.padding) / spread;
      const Index begin = first < 0 ? 1 : 0;
      const Index end = least(pixels, f.outputs - first);
      for (Index c = 0; c < channels; c += lanes) {
        hide_counter(c);
        if (backlog.pace > 0) {
          work_off(backlog, pixels);
        } else if (convolves && (lanes == most_lanes || c % most_lanes == 0)) {
          HUBEL_UNROLL for (int p = 0; p < pixels; ++p)
              __builtin_prefetch(f.finish.out + (first + p) * channels + c, 1);
        }
        Vec sums[pixels]{};
        Vec others[pixels]{};
        if constexpr (correlates) {
          Starter(f.other, c)([&](const auto& read) __attribute__((always_inline)) {
            HUBEL_UNROLL for (int p = 0; p < pixels; ++p) {
              if (p >= begin && p < end) others[p] = read((first + p) * channels);
            }
          });
        }
        if (left >= 0 && left + span <= f.inputs) {
          multiply<false>(f, left, c, others, sums);
        } else {
          multiply<true>(f, left, c, others, sums);
        }
        if constexpr (convolves) {
          Finisher(f.finish, c, channels - c)([&](const auto& finish) __attribute__((always_inline)) {
            HUBEL_UNROLL for (int p = 0; p < pixels; ++p) {
              if ((spread == 1 || p >= begin) && p < end) finish((first + p) * channels, sums[p]);
            }
          });
        }
      }
    }
  }
};

template <int width>
constexpr Filters filters_of{
    {Filter<width, 1, 1, FilterTask::Outputs>::row, Filter<width, 2, 1, FilterTask::Outputs>::row},
    {{Filter<width, 1, 1, FilterTask::Outputs>::row, Filter<width, 1, 1, FilterTask::Weights>::row,
      Filter<width, 1, 1, FilterTask::Both>::row},
     {Filter<width, 1, 2, FilterTask::Outputs>::row, Filter<width, 1, 2, FilterTask::Weights>::row,
      Filter<width, 1, 2, FilterTask::Both>::row}}};

}  // namespace
}  // namespace hubel::cpu
