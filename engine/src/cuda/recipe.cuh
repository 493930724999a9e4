#pragma once

// Kernels for lists of formulas that are known when the engine is compiled. They keep all values in
// registers, and start all of a bundle's loads before they wait for one.

#include <algorithm>

#include "cuda/channel_sum.cuh"

namespace hubel::cuda {

/// What the parts of a recipe work on, for one row.
template <int width>
struct Cursor {
  Pack<width>* values;
  const Program::Step* step;
  ChannelSum<width>* sum;
  /// False for a short bundle's repeats. A branch around them would hold their loads back.
  bool counts;
};

template <slots::Name target, Formula formula, slots::Name... operands>
struct Let {
  static constexpr unsigned reads = (0U | ... | (1U << operands)), writes = 1U << target;
  static constexpr int sums = 0;
  static void describe(Signature& words) {
    words.insert(words.end(), {static_cast<int>(formula), operands..., target});
  }

  template <int width>
  __device__ static void run(Cursor<width>& at) {
    HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
      const float in[] = {at.values[operands][i]...};
      at.values[target][i] = evaluate<formula, Math>(in, at.step->p, at.step->q);
    }
    ++at.step;
  }
};

template <SumKind kind, slots::Name value, slots::Name other = value, slots::Name mean = value>
struct Sum {
  static constexpr unsigned reads = 1U << value | 1U << other | 1U << mean, writes = 0;
  static constexpr int sums = 1;
  static void describe(Signature& words) {
    words.insert(words.end(), {formula_count + static_cast<int>(kind), value});
    if (kind == SumKind::Covariance) words.insert(words.end(), {other, mean});
  }

  template <int width>
  __device__ static void run(Cursor<width>& at) {
    at.sum++->add(kind, at.values[value], at.values[other], at.values[mean], at.counts);
  }
};

/// `producer.make(bundle, column, packs)` gives the anchor's results, if the recipe reads them.
template <int width, class Producer, class... Parts>
struct Compiled {
  using Values = Pack<width>;
  static constexpr unsigned writes = (Parts::writes | ...), loads = (Parts::reads | ...) & ~writes;
  static constexpr int sums = (Parts::sums + ...);

  Program p;
  Producer producer;

  __device__ void operator()() const {
    const RowGrid::Place place = p.grid.place(static_cast<int>(blockIdx.x), static_cast<int>(threadIdx.x));
    ChannelSum<width> totals[Program::most_sums];
    for (Index number = place.row; number < p.grid.rows; number += p.grid.row_step())
      run(p.bundles[number], place.column, totals);
    HUBEL_DEVICE_UNROLL for (int s = 0; s < sums; ++s) totals[s].store(p, s, place);
  }

  __device__ void run(const Bundle& bundle, Index column, ChannelSum<width>* totals) const {
    const auto offset = [&](int member) { return p.bundles.row(bundle, member) * p.grid.columns + column; };
    Values made[Bundle::most];
    if constexpr (has(loads, slots::made)) producer.make(bundle, column, made);
    Values values[Bundle::most][slots::count];
    HUBEL_DEVICE_UNROLL for (int k = 0; k < Bundle::most; ++k) {
      HUBEL_DEVICE_UNROLL for (int slot = 0; slot < slots::count; ++slot) {
        if (!has(loads, slot)) continue;
        values[k][slot] = slot == slots::made ? made[k]
                          : slot < slots::c0  ? Values::load(p.addresses[slot] + offset(k))
                          : k > 0             ? values[0][slot]
                          : slot < slots::s0  ? Values::load(p.addresses[slot] + column)
                                              : Values::filled(*p.addresses[slot]);
      }
    }
    HUBEL_DEVICE_UNROLL for (int k = 0; k < Bundle::most; ++k) {
      Cursor<width> cursor{values[k], p.steps, totals, k < bundle.size};
      (Parts::run(cursor), ...);
      HUBEL_DEVICE_UNROLL for (int slot = 0; slot < slots::c0; ++slot) {
        if (has(writes, slot) && cursor.counts) values[k][slot].store(p.addresses[slot] + offset(k));
      }
    }
  }

  HUBEL_SHARED static constexpr bool has(unsigned set, int slot) { return (set >> slot & 1) != 0; }
};

template <class... Parts>
struct Recipe {
  static bool matches(const Signature& signature) {
    Signature own;
    (Parts::describe(own), ...);
    return own == signature;
  }

  template <int width, class Producer>
  static void start(const Program& program, const Producer& producer) {
    using Body = Compiled<width, Producer, Parts...>;
    launch(Body{program, producer}, program.grid.blocks(), Body::sums > 0 ? ChannelSum<width>::shared_bytes : 0);
  }
};

}  // namespace hubel::cuda
