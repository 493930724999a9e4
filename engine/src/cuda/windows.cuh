#pragma once

// Producers for recipes, in which each output pixel mixes a few rows by a few columns of one channel.

#include "cuda/reader.cuh"

namespace hubel::cuda {

struct alignas(16) Term {
  Index offset;
  float weight;
  /// A row's and a column's add up to the number of a weight, or of an input pixel.
  int tap;
};

/// Each output's terms along one axis, in the order of their inputs.
struct AxisTerms {
  const Index* starts;
  const Term* terms;
};

template <int lanes>
using Packs = Pack<lanes>[Bundle::most];

struct Windows {
  Source source;
  AxisTerms rows, columns;
  Divisor<int> width;
  Index image_floats;

  /// Calls `visit(reader, loaded, term)` for each term of the bundle's pixel.
  template <int lanes, class Visit>
  __device__ void for_terms(const Bundle& bundle, Index column, const Visit& visit) const {
    const Reader<lanes> reader(source, column);
    auto y = static_cast<int>(bundle.pixel);
    const int x = width.take(y);
    const Term* const first_row = rows.terms + rows.starts[y];
    const Term* const first_column = columns.terms + columns.starts[x];
    const auto down = static_cast<int>(rows.starts[y + 1] - rows.starts[y]);
    const auto across = static_cast<int>(columns.starts[x + 1] - columns.starts[x]);
    HUBEL_DEVICE_ROLL for (int r = 0; r < down; ++r) {
      const Term row = first_row[r];
      HUBEL_DEVICE_ROLL for (int c = 0; c < across; ++c) {
        const Term col = first_column[c];
        const Term term{row.offset + col.offset, row.weight * col.weight, row.tap + col.tap};
        Packs<lanes> values;
        HUBEL_DEVICE_UNROLL for (int k = 0; k < Bundle::most; ++k) values[k] = reader.load(offset(bundle, k, term));
        visit(reader, values, term);
      }
    }
  }

  __device__ Index offset(const Bundle& bundle, int member, const Term& term) const {
    return bundle.image(member) * image_floats + term.offset;
  }
};

struct Mix : Windows {
  /// Null for the terms' own. Otherwise a table, which lies `channel_stride` further for each channel.
  const float* weights = nullptr;
  Index channel_stride = 0;
  /// For each of a perceptron layer's units, which make a square of this side.
  const float* bias = nullptr;
  Divisor<int> side = {};

  template <int lanes>
  __device__ void make(const Bundle& bundle, Index column, Packs<lanes>& totals) const {
    auto y = static_cast<int>(bundle.pixel);
    int x = width.take(y);
    const float start = bias != nullptr ? bias[side.take(y) * side.value() + side.take(x)] : 0;
    HUBEL_DEVICE_UNROLL for (Pack<lanes>& total : totals) total = Pack<lanes>::filled(start);
    for_terms<lanes>(bundle, column, [&](const auto& reader, Packs<lanes>& values, const Term& term) {
      auto factors =
          Pack<lanes>::filled(weights != nullptr ? weights[column * channel_stride + term.tap] : term.weight);
      HUBEL_DEVICE_UNROLL for (int i = 1; i < lanes; ++i) {
        if (channel_stride != 0) factors[i] = weights[(column + i) * channel_stride + term.tap];
      }
      reader.transform(values);
      HUBEL_DEVICE_UNROLL for (int k = 0; k < Bundle::most; ++k) {
        HUBEL_DEVICE_UNROLL for (int i = 0; i < lanes; ++i) totals[k][i] += values[k][i] * factors[i];
      }
    });
  }
};

/// As in PyTorch, the winner is the last NaN, or else the first maximum.
struct Maximum : Windows {
  /// Whether to give the bits of the winner's number instead of its value.
  bool gives_winner;

  template <int lanes>
  __device__ void make(const Bundle& bundle, Index column, Packs<lanes>& results) const {
    Packs<lanes> best;
    HUBEL_DEVICE_UNROLL for (int k = 0; k < Bundle::most; ++k) results[k] = best[k] = Pack<lanes>::filled(-INFINITY);
    bool is_first = true;
    for_terms<lanes>(bundle, column, [&](const auto& reader, Packs<lanes>& values, const Term& term) {
      reader.transform(values);
      HUBEL_DEVICE_UNROLL for (int k = 0; k < Bundle::most; ++k) {
        HUBEL_DEVICE_UNROLL for (int i = 0; i < lanes; ++i) {
          if (!is_first && !Math::is_nan(values[k][i]) && !(values[k][i] > best[k][i])) continue;
          best[k][i] = values[k][i];
          results[k][i] = gives_winner ? __int_as_float(term.tap) : values[k][i];
        }
      }
      is_first = false;
    });
  }
};

/// Gives each pixel the gradients of the windows that it won.
struct Winnings : Windows {
  const float* winners;

  template <int lanes>
  __device__ void make(const Bundle& bundle, Index column, Packs<lanes>& totals) const {
    HUBEL_DEVICE_UNROLL for (Pack<lanes>& total : totals) total = Pack<lanes>::filled(0);
    for_terms<lanes>(bundle, column, [&](const auto& /*reader*/, Packs<lanes>& values, const Term& term) {
      HUBEL_DEVICE_UNROLL for (int k = 0; k < Bundle::most; ++k) {
        const auto won = Pack<lanes>::load(winners + offset(bundle, k, term) + column);
        HUBEL_DEVICE_UNROLL for (int i = 0; i < lanes; ++i) totals[k][i] +=
            __float_as_int(won[i]) == static_cast<int>(bundle.pixel) ? values[k][i] : 0;
      }
    });
  }
};

}  // namespace hubel::cuda
