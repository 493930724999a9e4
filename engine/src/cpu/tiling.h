#pragma once

// One description for the forward pass and the input gradient of every sliding window, and its
// division into blocks that fit the cache.

#include "cpu/boxes.h"
#include "ops/windows.h"

namespace hubel::cpu {

/// Along one axis, output `position * phases + phase` sums `input[position * step + offset]` times
/// a weight, over the taps of its phase. A strided convolution's input gradient has a phase for
/// each remainder of the stride, and a perceptron layer has one for each unit.
struct Sweep {
  struct Tap {
    /// `weight` is this axis's share of the weight's index.
    Index offset, weight;
  };
  Index input = 0, output = 0, step = 1;
  std::vector<std::vector<Tap>> phases;
  Index lowest = 0, highest = 0;

  Index phase_count() const { return std::ssize(phases); }
  Index positions() const { return ceil_div(output, phase_count()); }
  /// How many inputs some neighbouring positions reach.
  Index reach(Index count) const { return (count - 1) * step + highest - lowest + 1; }
};

/// A forward pass or an input gradient. Its input and output are the kernel's, not the layer's.
struct Pass {
  Pass(const SlidingShape& shape, bool backward);

  Extent in_extent() const { return {batch, rows.input, columns.input}; }
  Extent out_extent() const { return {batch, rows.output, columns.output}; }

  SlidingShape layer;
  bool backward;
  Index batch, in_channels, out_channels, groups;
  /// The weights that join one input channel to one output channel.
  Index taps;
  /// The multiply-adds of the plain algorithm.
  double multiplications;
  Sweep rows, columns;
};

class Tiling {
 public:
  /// A block has about `positions` positions, and holds `in_channels` and `out_channels` floats
  /// for each pixel. A plain input is read where it lies, unless it needs padding.
  Tiling(const Pass& pass, Index positions, Index in_channels, Index out_channels, bool plain_input);

  struct Block {
    Box in, out;
    /// How many entries of the pixel tables it uses.
    Index positions;
  };
  Index block_count() const { return counts_[0] * counts_[1] * counts_[2]; }
  Block block(Index index, Range in_channels, Range out_channels) const;

  /// Gives the block's input, in `staging` if it must be made.
  const float* fetch(Evaluator& reader, const Block& block, float* staging) const;
  Index in_floats() const { return in_place_ ? 0 : sizes_[0] * in_layout.image; }
  /// From a block's input to that of the block below it, or 0 if it is staged.
  Index next_block_distance() const { return in_place_ ? sizes_[0] * sizes_[1] * rows_.step * in_layout.row : 0; }
  Index out_floats() const { return sizes_[0] * out_layout.image; }

  /// Where each position of a block lies in an output of this many channels, from the block's first.
  Dims places_in_output(Index channels) const;
  /// The pixel of a block's first output, if it has one phase and all of it lies in the output; or else -1.
  Index first_output(const Block& block) const;

  struct Phase {
    /// For each tap: its offset from the position's input pixel, and the index of its weight.
    Dims offsets, weights;
    /// From the position's output pixel.
    Index out_offset = 0;
  };
  std::vector<Phase> phases;
  /// For each position of a block, where its input and its output start.
  Dims in_pixels, out_pixels;
  Extent in_extent, out_extent;
  Layout in_layout, out_layout;

 private:
  void list_phases();

  Sweep rows_, columns_;
  /// A block's images, rows and columns of positions, and how many blocks there are each way.
  std::array<Index, 3> sizes_{}, counts_{};
  bool in_place_ = false;
};

}  // namespace hubel::cpu
