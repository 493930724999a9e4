#pragma once

// How a pass is cut into Winograd's tiles, and their way between images and planes.

#include "cpu/prefetcher.h"
#include "cpu/tiling.h"

namespace hubel::cpu {

/// A matrix for each of a tile's transformed values. A spare line apart, they share no cache set.
struct Planes {
  Planes(Index points, Index rows, Index row_floats)
      : side(points), row(row_floats), plane(round_up(rows * row, 2 * most_lanes) + most_lanes) {}
  Index floats() const { return side * side * plane; }

  Index side, row, plane;
};

/// The output's cells, numbered in reading order. A cell is one tile, or with dilation several interleaved ones.
/// With a stride of 2, the larger image has four phases, each of which meets a quarter of the kernel at stride 1.
class Cells {
 public:
  /// The side of the kernel that the rule must have, or 0 if the layer has no Winograd form.
  static int kernel_for(const SlidingShape& layer);
  /// `number` is a place in `winograd_rules`.
  Cells(const Pass& pass, int number);

  /// The inputs or the outputs of the cells.
  struct Side {
    Extent extent;
    /// The first cell's corner, the distance between a tile's pixels, and their number each way.
    Index top, left, step, points;
    Index phases;
    Spread transform;
  };
  Side in, out;
  const WinogradRule rule;
  const Transforms& transforms;
  /// Along a transformed tile's side, and in all of it; and the tiles in a cell; and the layer's kernel's side.
  const Index points, planes, tiles, kernel;

  Index count() const { return in.extent.batch * down_ * across_; }
  /// Cuts the cells evenly into blocks of about `most` tiles at most, as many for each thread where they allow.
  Index block_size(Index most) const;
  /// The phases of whichever side has them.
  Index phases() const { return in.phases * out.phases; }
  /// Neighbouring planes, and which of some phases have transformed weights other than 0 in them.
  struct Run {
    Range planes, live;
  };
  std::vector<Run> runs(Range some_phases) const;
  /// Lists a phase's part of `count` kernels that lie `stride` apart, with `tap_stride` between their taps.
  const Tile* list_kernels(Index phase, Index tap_stride, Index count, Index stride, Scratch& scratch) const;

  /// Calls `visit(box)` for rectangles that cover some cells, in order.
  template <class Visit>
  void for_each_box(const Side& side, Range cells, Range channels, const Visit& visit) const {
    const auto pixels = [&](Index origin, Index first, Index count) {
      return Range{first * rule.tile * side.step, ((first + count - 1) * rule.tile + side.points) * side.step}.moved(
          origin);
    };
    Index x = cells.begin % across_;
    Index y = cells.begin / across_ % down_;
    Index image = cells.begin / across_ / down_;
    for (Index left = cells.size(); left > 0;) {
      const Index columns = std::min(left, across_ - x);
      const Index rows = columns == across_ ? std::min(left / across_, down_ - y) : 1;
      const Index images = rows == down_ && columns == across_ ? left / (rows * columns) : 1;
      visit(Box{{image, image + images}, pixels(side.top, y, rows), pixels(side.left, x, columns), channels});
      left -= images * rows * columns;
      x = 0;
      y += rows;
      if (y == down_) y = 0, image += images;
    }
  }

  /// Lists a phase's tiles in a box whose corner lies at `offset`. Gives the list's end.
  Tile* list_tiles(const Side& side, const Box& box, Index phase, Index offset, const Layout& layout, Tile* list) const;

 private:
  bool is_live(Index phase, Index plane) const;

  /// Where a phase's taps start along one axis, and which of them the kernel has.
  struct Taps {
    Index first;
    unsigned present;
  };
  std::array<std::array<Taps, 2>, 2> taps_{};
  Index tap_step_, down_, across_;
};

/// One thread's way between a side's tensor and planes, through a reader or a writer. Formulas run in the
/// transform's registers where they can, and else on a copy of the pixels.
class Passage {
 public:
  /// For at most `cells` cells and `channels` channels at a time.
  Passage(const Cells& cells, const Cells::Side& side, Evaluator& program, Scratch& scratch, Index most_cells,
          Index channels);

  void read(Range cells, Range channels, Index phase, float* to, const Planes& layout);
  /// `finish` must follow once all phases have been written.
  void write(Range cells, Range channels, Index phase, float* from, const Planes& layout);
  void finish(Range cells, Range channels);
  void queue(Prefetcher& ahead, Range cells, Range channels) const;

 private:
  /// The tiles in a tensor with this many channels, or with 0 in the copy.
  Tiles tiles(Range cells, Index phase, Index tensor_channels, Index channels, float* planes, const Planes& layout);
  void move_copy(Range cells, Range channels);

  const Cells& cells_;
  const Cells::Side& side_;
  Evaluator& program_;
  Index copy_pixel_;
  Tile* list_;
  float* copy_;
};

}  // namespace hubel::cpu
