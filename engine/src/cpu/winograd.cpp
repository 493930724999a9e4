// Convolution by Winograd's algorithm, in a half to a sixth of the multiplications. Each thread takes
// a block of tiles through the input transform, a matrix product for each transformed value, and the
// output transform, so that the transformed values never leave the cache.

#include "cpu/convolution.h"
#include "cpu/multiplier.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// A matrix for each of a tile's transformed values. A spare line apart, they share no cache set.
struct Planes {
  Planes(Index points, Index rows, Index row_floats)
      : side(points), row(row_floats), plane(round_up(rows * row, 2 * most_lanes) + most_lanes) {}
  Index floats() const { return side * side * plane; }
  TileLayout from_row(float* data, Index first, Index step = 1) const {
    return {data + first * row, step * row, side * plane, plane};
  }

  Index side, row, plane;
};

/// The output's cells, numbered in reading order, and their way to and from the planes. A cell is
/// one tile, or with dilation as many interleaved ones as it has phases.
class Cells {
 public:
  Cells(const Routines& simd, const Pass& pass, int number)
      : rule(winograd_rules[number]),
        transforms(simd.winograd[number]),
        points(rule.tile + rule.kernel - 1),
        planes(points * points),
        dilation((pass.rows.reach(1) - 1) / (rule.kernel - 1)),
        tiles(dilation * dilation),
        lanes_(simd.lanes),
        side_(rule.tile * dilation),
        in_extent_(pass.in_extent()),
        out_extent_(pass.out_extent()),
        down_(ceil_div(pass.rows.output, side_)),
        across_(ceil_div(pass.columns.output, side_)),
        top_(pass.rows.lowest),
        left_(pass.columns.lowest) {}

  enum Pixels : std::uint8_t { Inputs, Outputs };

  const WinogradRule rule;
  const Transforms& transforms;
  /// Along a transformed tile's side, and in all of it; and the tiles in a cell.
  const Index points, planes, dilation, tiles;

  Index count() const { return in_extent_.batch * down_ * across_; }
  Index staging_floats(Index channels) const {
    return planes * std::max(staged_floats / (rule.tile * rule.tile), tiles * channels);
  }

  /// Reads the inputs of each cell, or the gradients of its outputs.
  void transform_from(Evaluator& reader, Pixels pixels, Range cells, Range channels, float* staging, float* to,
                      const Planes& layout) const {
    const Transform transform = pixels == Inputs ? transforms.input : transforms.output_gradient;
    for_each_box(cells, pixels, channels, staged_cells(channels),
                 [&](const Box& box, Index first, Index rows, Index columns) {
                   read_box(reader, extent(pixels), box, staging, staged(box));
                   for_each_line(staging, box, rows, columns, [&](const TileLayout& line, Index tile) {
                     transform(layout.from_row(to, first * tiles + tile, tiles), line, columns, channels.size());
                   });
                 });
  }

  void transform_to(Evaluator& writer, Range cells, Range channels, float* staging, float* from,
                    const Planes& layout) const {
    for_each_box(
        cells, Outputs, channels, staged_cells(channels), [&](const Box& box, Index first, Index rows, Index columns) {
          for_each_line(staging, box, rows, columns, [&](const TileLayout& line, Index tile) {
            transforms.output(line, layout.from_row(from, first * tiles + tile, tiles), columns, channels.size());
          });
          write_box(writer, out_extent_, box, staging, staged(box));
        });
  }

  void queue(Multiplier& multiply, const Evaluator& program, Pixels pixels, Range cells, Range channels) const {
    for_each_box(cells, pixels, channels, cells.size(),
                 [&](const Box& box, Index, Index, Index) { multiply.queue(program, extent(pixels), box); });
  }

 private:
  /// The pixels that are read or written at once, without their border.
  static constexpr Index staged_floats = 16 << 10;
  Index staged_cells(Range channels) const {
    return std::max<Index>(staged_floats / (side_ * side_) / round_up(channels.size(), lanes_), 1);
  }
  Layout staged(const Box& box) const {
    return Layout::dense(box.rows.size(), box.columns.size(), round_up(box.channels.size(), lanes_));
  }
  const Extent& extent(Pixels pixels) const { return pixels == Inputs ? in_extent_ : out_extent_; }

  /// Calls `visit(line, number of its first tile)` for each phase of each row of a staged box's cells.
  template <class Visit>
  void for_each_line(float* staging, const Box& box, Index rows, Index columns, const Visit& visit) const {
    const Layout layout = staged(box);
    for (Index row = 0; row < rows; ++row) {
      for (Index y = 0; y < dilation; ++y) {
        for (Index x = 0; x < dilation; ++x) {
          visit({staging + (row * side_ + y) * layout.row + x * layout.pixel, side_ * layout.pixel,
                 dilation * layout.row, dilation * layout.pixel},
                row * columns * tiles + y * dilation + x);
        }
      }
    }
  }

  /// Cuts a range of cells into rectangles of at most `most`.
  template <class Visit>
  void for_each_box(Range cells, Pixels pixels, Range channels, Index most, const Visit& visit) const {
    const Index border = pixels == Inputs ? (rule.kernel - 1) * dilation : 0;
    for (Index cell = cells.begin; cell < cells.end;) {
      const Index x = cell % across_;
      const Index y = cell / across_ % down_;
      const Index image = cell / across_ / down_;
      const Index left = std::min(most, cells.end - cell);
      const Index columns = std::min(left, across_ - x);
      const Index rows = columns == across_ ? std::min(left / across_, down_ - y) : 1;
      visit(Box{{image, image + 1},
                Range{y * side_, (y + rows) * side_ + border}.moved(border != 0 ? top_ : 0),
                Range{x * side_, (x + columns) * side_ + border}.moved(border != 0 ? left_ : 0),
                channels},
            cell - cells.begin, rows, columns);
      cell += rows * columns;
    }
  }

  Index lanes_, side_;
  Extent in_extent_, out_extent_;
  Index down_, across_, top_, left_;
};

/// Cuts the cells evenly into blocks of about `most` tiles at most, as many for each thread where they allow.
Index block_cells(const Cells& cells, Index most) {
  const Index threads = get_num_threads();
  const Index blocks = ceil_div(cells.count(), std::max<Index>(most / cells.tiles, 1));
  return ceil_div(cells.count(), blocks >= threads ? round_up(blocks, threads) : blocks);
}

/// Rows are tiles and columns are output channels. An item is one panel of a block.
class WinogradKernel final : public FusedKernel {
 public:
  WinogradKernel(const Job& job, const Pass& pass, int rule)
      : FusedKernel(job),
        pass_(pass),
        reader_(Program::reader(job, 0)),
        weights_(job.anchor->inputs[1]),
        cells_(simd_, pass, rule),
        group_in_(pass.in_channels / pass.groups),
        group_out_(pass.out_channels / pass.groups),
        block_(block_size()),
        panel_(balanced_panel(group_out_, pass.groups * ceil_div(cells_.count(), block_))),
        stride_(round_up(panel_, simd_.lanes)),
        group_panels_(ceil_div(group_out_, panel_)),
        panels_(pass.groups * group_panels_),
        inputs_(cells_.points, block_ * cells_.tiles, round_up(pass.in_channels, simd_.lanes)),
        products_(cells_.points, block_ * cells_.tiles, stride_),
        packed_(cells_.points, group_in_, stride_),
        input_rows_(multiples(block_ * cells_.tiles, inputs_.row)),
        product_rows_(multiples(block_ * cells_.tiles, stride_)),
        depth_(multiples(group_in_, 1)) {
    schedule(job, ceil_div(cells_.count(), block_) * panels_, static_cast<Index>(pass.multiplications / 32),
             panels_ * packed_.floats(), panels_);
  }

 private:
  /// A larger block is worth it if each thread then reads the weights just once.
  Index block_size() const {
    const Index usual = winograd_block_tiles(cells_.rule);
    const Index tiles = cells_.count() * cells_.tiles;
    const Index for_all_threads = ceil_div(tiles * ceil_div(pass_.out_channels, 2 * simd_.lanes), get_num_threads());
    const Index most = 2 * tiles <= 3 * usual * get_num_threads() ? 3 * usual / 2 : usual;
    return block_cells(cells_, std::clamp(for_all_threads, tile_rows, most));
  }

  void pack(Buffers buffers, float* packed) const override {
    constexpr Index band = 16;
    const Index bands = ceil_div(group_in_, band);
    parallel_ranges(panels_ * bands, panels_ * packed_.floats(), [&](Range items) {
      Scratch scratch;
      const Index tap_floats = band * stride_ + most_lanes;
      float* const taps = scratch.take(pass_.taps * tap_floats);
      for (Index item = items.begin; item < items.end; ++item) {
        const Index panel = item / bands;
        const Range in = piece(group_in_, band, item % bands);
        const Range out = piece(group_out_, panel_, panel % group_panels_);
        for (Index tap = 0; tap < pass_.taps; ++tap) {
          pack_tap(simd_, pass_, buffer(buffers, weights_), panel / group_panels_,
                   pass_.backward ? pass_.taps - 1 - tap : tap, in, out, taps + tap * tap_floats, stride_);
        }
        cells_.transforms.weight(packed_.from_row(packed + panel * packed_.floats(), in.begin),
                                 {taps, stride_, cells_.rule.kernel * tap_floats, tap_floats}, in.size(), out.size());
      }
    });
  }

  void run_part(const Part& part) const override {
    Evaluator reader(reader_, part.buffers, part.scratch);
    float* const staging = part.scratch.take(cells_.staging_floats(std::max(inputs_.row, stride_)));
    float* const inputs = part.scratch.take(inputs_.floats());
    float* const products = part.scratch.take(products_.floats());
    const Range in{0, pass_.in_channels};
    const Index planes = cells_.planes;
    Multiplier multiply(simd_);
    for (Index block = part.items.begin / panels_; block * panels_ < part.items.end; ++block) {
      const Range cells = piece(cells_.count(), block_, block);
      const Range panels = clip(part.items.moved(-block * panels_), panels_);
      cells_.transform_from(reader, Cells::Inputs, cells, in, staging, inputs, inputs_);
      multiply.expect(planes * panels.size(), cells.size() * cells_.tiles, group_in_);
      cells_.queue(multiply, part.writer, Cells::Outputs, cells, {0, pass_.out_channels});
      cells_.queue(multiply, reader, Cells::Inputs, piece(cells_.count(), block_, block + 1), in);
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Index group = panel / group_panels_;
        const Range out = piece(group_out_, panel_, panel % group_panels_).moved(group * group_out_);
        for (Index plane = 0; plane < planes; ++plane) {
          multiply({inputs + plane * inputs_.plane + group * group_in_,
                    input_rows_.data(),
                    depth_.data(),
                    part.packed + (panel * planes + plane) * packed_.plane,
                    stride_,
                    products + plane * products_.plane,
                    product_rows_.data(),
                    cells.size() * cells_.tiles,
                    out.size(),
                    group_in_,
                    false,
                    {},
                    {}});
        }
        cells_.transform_to(part.writer, cells, out, staging, products, products_);
      }
    }
  }

  const Pass pass_;
  const Program reader_;
  const ValueId weights_;
  const Cells cells_;
  const Index group_in_, group_out_, block_, panel_, stride_, group_panels_, panels_;
  const Planes inputs_, products_, packed_;
  const Dims input_rows_, product_rows_, depth_;
};

/// Sums the gradient in the transformed domain and transforms it back once. Rows are output
/// channels, columns are input channels, and the depth runs over tiles.
class WinogradWeightGrad final : public WeightGradKernel {
 public:
  WinogradWeightGrad(const Job& job, const Pass& pass, int rule)
      : WeightGradKernel(job, pass, widest_slice, widest_slice),
        cells_(simd_, pass, rule),
        panel_(even_piece(in_slice_, simd_.panel, simd_.lanes)),
        stride_(round_up(panel_, simd_.lanes)),
        block_(block_cells(cells_, std::clamp(cells_.count() * cells_.tiles * slice_count() / get_num_threads(),
                                              tile_rows, winograd_summed_tiles))),
        inputs_(cells_.points, block_ * cells_.tiles, stride_),
        gradients_(cells_.points, block_ * cells_.tiles, round_up(out_slice_, simd_.lanes)),
        sums_(cells_.points, out_slice_, stride_),
        rows_(multiples(out_slice_, 1)),
        sum_rows_(multiples(out_slice_, stride_)),
        depth_(multiples(block_ * cells_.tiles, gradients_.row)) {
    schedule(ceil_div(cells_.count(), block_));
  }

 private:
  /// Wide slices transform each tile less often.
  static constexpr Index widest_slice = 256;

  void run_task(const Task& task) const override {
    const Index panels = ceil_div(task.in.size(), panel_);
    const Index planes = cells_.planes;
    float* const staging = task.scratch.take(cells_.staging_floats(std::max(gradients_.row, stride_)));
    float* const inputs = task.scratch.take(inputs_.floats());
    float* const gradients = task.scratch.take(gradients_.floats());
    float* const sums = task.scratch.take(panels * sums_.floats());
    Multiplier multiply(simd_);
    for (Index block = task.blocks.begin; block < task.blocks.end; ++block) {
      const Range cells = piece(cells_.count(), block_, block);
      const Range next = piece(cells_.count(), block_, block + 1);
      cells_.transform_from(task.dy, Cells::Outputs, cells, task.out, staging, gradients, gradients_);
      multiply.expect(planes * panels, task.out.size(), cells.size() * cells_.tiles);
      cells_.queue(multiply, task.x, Cells::Inputs, next, task.in);
      cells_.queue(multiply, task.dy, Cells::Outputs, next, task.out);
      for (Index panel = 0; panel < panels; ++panel) {
        const Range in = piece(task.in.size(), panel_, panel).moved(task.in.begin);
        cells_.transform_from(task.x, Cells::Inputs, cells, in, staging, inputs, inputs_);
        for (Index plane = 0; plane < planes; ++plane) {
          multiply({gradients + plane * gradients_.plane,
                    rows_.data(),
                    depth_.data(),
                    inputs + plane * inputs_.plane,
                    stride_,
                    sums + (panel * planes + plane) * sums_.plane,
                    sum_rows_.data(),
                    task.out.size(),
                    in.size(),
                    cells.size() * cells_.tiles,
                    block > task.blocks.begin,
                    {},
                    {}});
        }
      }
    }
    for (Index panel = 0; panel < panels; ++panel) {
      const Range in = piece(task.in.size(), panel_, panel);
      for (Index out = 0; out < task.out.size(); ++out) {
        cells_.transforms.weight_gradient({staging, 0, cells_.rule.kernel * stride_, stride_},
                                          sums_.from_row(sums + panel * sums_.floats(), out), 1, in.size());
        pack_matrix(simd_, task.result + out * pass_.taps * group_in_ + in.begin, group_in_, staging, stride_, 1,
                    pass_.taps, in.size());
      }
    }
  }

  const Cells cells_;
  const Index panel_, stride_, block_;
  const Planes inputs_, gradients_, sums_;
  const Dims rows_, sum_rows_, depth_;
};

}  // namespace

KernelPointer winograd_convolution(const Job& job, const Pass& pass, int rule) {
  return std::make_unique<WinogradKernel>(job, pass, rule);
}
KernelPointer winograd_weight_grad(const Job& job, const Pass& pass, int rule) {
  return std::make_unique<WinogradWeightGrad>(job, pass, rule);
}

}  // namespace hubel::cpu
