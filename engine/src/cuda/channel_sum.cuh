#pragma once

#include "cuda/launch.cuh"
#include "cuda/program.h"

namespace hubel::cuda {

/// One thread's share of a sum per channel.
template <int width>
class ChannelSum {
 public:
  using Values = Pack<width>;
  using Totals = Sums<double, 2 * width>;
  static constexpr Index shared_bytes = threads * sizeof(Totals);

  /// Only a covariance has an `other` and a `mean`. Moments are taken about the thread's first value, so
  /// that a large mean cancels before any rounding.
  __device__ void add(SumKind kind, const Values& value, const Values& other, const Values& mean, bool counts = true) {
    if (kind == SumKind::Moments && count_ == 0) centre_ = value;
    count_ += counts ? 1 : 0;
    HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
      const float deviation = kind == SumKind::Covariance ? other[i] - mean[i] : value[i] - centre_[i];
      const float term = kind == SumKind::Moments ? deviation : value[i];
      first_[i] += counts ? term : 0;
      if (kind != SumKind::Plain) second_[i] += counts ? term * deviation : 0;
    }
  }

  /// Merges the block's threads, all of which must call it.
  __device__ void store(const Program& p, int number, const RowGrid::Place& place) const {
    Totals own;
    HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
      const double centre = centre_[i];
      own.values[i] = centre * count_ + first_[i];
      own.values[width + i] = second_[i] + centre * (own.values[i] + first_[i]);
    }
    own = merge_lanes(own, shared<Totals>(), place.lane, p.grid.down, p.grid.across.value());
    if (place.lane != 0 || !place.active) return;
    double* const to = p.totals + (Index{place.part} * p.sum_count + number) * 2 * p.grid.columns + place.column;
    HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
      to[i] = own.values[i];
      to[p.grid.columns + i] = own.values[width + i];
    }
  }

 private:
  Values centre_{}, first_{}, second_{};
  int count_ = 0;
};

}  // namespace hubel::cuda
