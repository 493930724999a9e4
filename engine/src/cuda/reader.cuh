#pragma once

#include "cuda/launch.cuh"
#include "cuda/program.h"

namespace hubel::cuda {

/// Reads a Source in one thread's columns.
template <int width>
class Reader {
 public:
  using Values = Pack<width>;

  __device__ Reader(const Source& source, Index column)
      : data_(source.data + column),
        scale_(source.scale != nullptr ? Values::load(source.scale + column) : Values::filled(1)),
        shift_(source.shift != nullptr ? Values::load(source.shift + column) : Values::filled(0)),
        floor_(source.rectifies ? 0 : -INFINITY),
        is_plain_(source.shift == nullptr && !source.rectifies) {}

  /// These are apart so that a thread can start several loads before it waits for one.
  __device__ Values load(Index offset) const { return Values::load(data_ + offset); }
  template <int count>
  __device__ void transform(Values (&loaded)[count]) const {
    if (is_plain_) return;
    HUBEL_DEVICE_UNROLL for (Values& values : loaded) {
      HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
        const float value = values[i] * scale_[i] + shift_[i];
        values[i] = floor_ > value ? floor_ : value;
      }
    }
  }

 private:
  const float* data_;
  Values scale_, shift_;
  float floor_;
  bool is_plain_;
};

}  // namespace hubel::cuda
