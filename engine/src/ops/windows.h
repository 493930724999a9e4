#pragma once

// The geometry of sliding windows, shared by the shape rules and the back ends.

#include <vector>

#include "ops/op.h"

namespace hubel {

/// One spatial axis of a convolution or a perceptron layer. Window `i` starts at
/// `i * stride - padding`, and gives `units` consecutive outputs.
struct SlidingAxis {
  Index input = 0, output = 0, kernel = 0, stride = 1, padding = 0, dilation = 1, units = 1;
};

struct SlidingShape {
  Index batch = 0, in_channels = 0, out_channels = 0, groups = 1;
  SlidingAxis rows, columns;
};

/// These take the shapes of the forward pass's input, weight and output.
SlidingShape convolution_shape(const Dims& x, const Dims& weight, const Dims& y, const Dims& ints);
SlidingShape perceptron_shape(const Dims& x, const Dims& weight, const Dims& y, const Dims& ints);

/// How many windows fit into a length, padding included, that holds at least one.
template <class Number>
Number windows_along(Number length, Number extent, Number stride) {
  return (length - extent) / stride + 1;
}

/// How many windows fit along axis 2 or 3 of the call's first input. Throws if none does.
Index window_count(const Call& call, int axis, Index extent, Index stride, Index total_padding);

/// The same for both axes of an image, as sizes that a trace follows.
Pair window_counts(Pair sides, Pair window, Pair stride, Pair padding);

/// The shape rule of a gradient whose attributes end with the image shape that it gives.
Types shape_in_last_ints(const Call& call);

/// The part of a pooling window that lies inside the input, along one axis.
struct PoolWindow {
  Index first = 0, count = 0, step = 1;
  /// An average divides by the product of its two windows' divisors.
  Index divisor = 1;
};

/// `axis` is 0 for rows and 1 for columns.
std::vector<PoolWindow> pool_windows(const Dims& ints, int axis, Index input, Index output);
std::vector<PoolWindow> adaptive_windows(Index input, Index output);

}  // namespace hubel
