// Matrix products, for dense layers and matmul.

#include "cpu/kernel.h"
#include "cpu/multiplier.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// An item is a block of rows by a panel of columns, in one matrix of the stack. Where those are too few for the
/// threads, the depth is shared out as well, and the items only add up its shares.
class ProductKernel final : public FusedKernel {
 public:
  explicit ProductKernel(const Job& job) : FusedKernel(job), a_(job.anchor->inputs[0]), b_(job.anchor->inputs[1]) {
    const Dims& result = job.graph->dims(job.anchor->outputs[0]);
    stack_ = result.size() == 3 ? result[0] : 1;
    rows_ = result.end()[-2];
    columns_ = result.back();
    depth_ = element_count(job.graph->dims(a_)) / stack_ / rows_;
    const bool flip_a = job.anchor->ints[0] != 0;
    const bool flip_b = job.anchor->ints[1] != 0;
    a_row_ = flip_a ? 1 : depth_;
    a_column_ = flip_a ? rows_ : 1;
    b_row_ = flip_b ? 1 : columns_;
    b_column_ = flip_b ? depth_ : 1;

    panel_ = even_piece(columns_, simd_.panel, simd_.lanes);
    stride_ = round_up(panel_, simd_.lanes);
    panels_ = ceil_div(columns_, panel_);
    slab_ = even_piece(depth_, 128, most_lanes);
    const Index threads = get_num_threads();
    const Index tiles = stack_ * panels_ * ceil_div(rows_, most_rows);
    if (threads > 1 && tiles < 8 * threads) shares_ = std::clamp<Index>(depth_ / 1024, 1, ceil_div(8 * threads, tiles));
    const Index wanted_blocks = ceil_div(threads, stack_ * panels_ * shares_);
    block_ = even_piece(rows_, std::clamp<Index>(ceil_div(rows_, wanted_blocks), 4 * tile_rows, most_rows), tile_rows);
    blocks_ = ceil_div(rows_, block_);
    shared_floats_ = shares_ > 1 ? round_up(shares_ * items() * block_ * stride_, most_lanes) : 0;
    a_rows_ = multiples(block_, a_row_);
    a_depth_ = multiples(slab_, a_column_);
    c_rows_ = multiples(block_, stride_);

    flops = 2.0 * static_cast<double>(stack_ * rows_) * static_cast<double>(columns_ * depth_);
    // A changing B that only one block of rows reads is packed on the way, slab by slab.
    const bool packs_ahead = blocks_ > 4 || (job.constant_sources && job.graph->values[b_].source.defined());
    const Index work = static_cast<Index>(flops / 32) + stack_ * columns_ * (rows_ + depth_);
    schedule(job, items(), shares_ > 1 ? shared_floats_ : work, packs_ahead ? stack_ * panels_ * depth_ * stride_ : 0);
    if (shares_ > 1) tasks = shares_ * items();
  }

 private:
  static constexpr Index most_rows = 48 * tile_rows;

  Index items() const { return stack_ * blocks_ * panels_; }
  Range rows_of(Index item) const { return piece(rows_, block_, item / panels_ % blocks_); }

  const float* slab_in(const float* b, Index matrix, Range depth, Range columns) const {
    return b + matrix * depth_ * columns_ + depth.begin * b_row_ + columns.begin * b_column_;
  }

  void pack_slab(float* to, const float* b, Index matrix, Range depth, Range columns) const {
    pack_matrix(simd_, to, stride_, slab_in(b, matrix, depth, columns), b_row_, b_column_, depth.size(),
                columns.size());
  }

  /// A slab's lines are too many short runs for the processor to foresee.
  void prefetch_slab(const float* b, Index matrix, Range depth, Range columns) const {
    const bool by_rows = b_column_ == 1;
    const float* line = slab_in(b, matrix, depth, columns);
    for (Index left = (by_rows ? depth : columns).size(); left > 0; --left, line += by_rows ? b_row_ : b_column_) {
      for (Index at = 0; at < (by_rows ? columns : depth).size(); at += most_lanes) __builtin_prefetch(line + at, 0, 2);
    }
  }

  void pack(Buffers buffers, float* packed) const override {
    parallel_ranges(stack_ * panels_, stack_ * depth_ * columns_, [&](Range items) {
      for (Index item = items.begin; item < items.end; ++item) {
        pack_slab(packed + item * depth_ * stride_, buffer(buffers, b_), item / panels_, {0, depth_},
                  piece(columns_, panel_, item % panels_));
      }
    });
  }

  /// One item's sum over some slabs. `slab` is memory for one.
  void multiply_slabs(Buffers buffers, const float* packed, Index item, Range slabs, float* slab, float* result) const {
    const Index matrix = item / panels_ / blocks_;
    const Range rows = rows_of(item);
    const Range columns = piece(columns_, panel_, item % panels_);
    const float* const a = buffer(buffers, a_) + matrix * rows_ * depth_ + rows.begin * a_row_;
    Multiplier multiply(simd_);
    for (Index index = slabs.begin; index < slabs.end; ++index) {
      const Range depth = piece(depth_, slab_, index);
      const float* b = slab;
      if (packed != nullptr) {
        b = packed + ((matrix * panels_ + item % panels_) * depth_ + depth.begin) * stride_;
      } else {
        pack_slab(slab, buffer(buffers, b_), matrix, depth, columns);
        const bool is_last = index + 1 == slabs.end;
        prefetch_slab(buffer(buffers, b_), matrix, piece(depth_, slab_, is_last ? slabs.begin : index + 1),
                      is_last ? piece(columns_, panel_, (item + 1) % panels_) : columns);
      }
      multiply({a + depth.begin * a_column_, a_rows_.data(), a_depth_.data(), b, stride_, result, c_rows_.data(),
                rows.size(), columns.size(), depth.size(), index > slabs.begin});
    }
  }

  void begin(Buffers buffers, const float* packed, float* shared) const override {
    parallel_for(shares_ * items(), [&](Index task) {
      Scratch scratch;
      multiply_slabs(buffers, packed, task % items(), share(ceil_div(depth_, slab_), shares_, task / items()),
                     scratch.take(slab_ * stride_), shared + task * block_ * stride_);
    });
  }

  void run_part(const Part& part) const override {
    const Index floats = block_ * stride_;
    float* const slab = part.scratch.take(slab_ * stride_);
    float* const result = part.scratch.take(floats);
    for (Index item = part.items.begin; item < part.items.end; ++item) {
      const Range rows = rows_of(item);
      if (shares_ == 1) {
        multiply_slabs(part.buffers, part.packed, item, {0, ceil_div(depth_, slab_)}, slab, result);
      } else {
        std::fill_n(result, floats, 0.0F);
        for (Index at = 0; at < shares_; ++at)
          add_floats(simd_, result, part.shared + (at * items() + item) * floats, rows.size() * stride_);
      }
      part.writer.run(rows.moved(item / panels_ / blocks_ * rows_), piece(columns_, panel_, item % panels_), result,
                      stride_);
    }
  }

  ValueId a_, b_;
  Index stack_, rows_, columns_, depth_;
  Index a_row_, a_column_, b_row_, b_column_;
  Index panel_, stride_, panels_, block_, blocks_, slab_, shares_ = 1;
  Dims a_rows_, a_depth_, c_rows_;
};

}  // namespace

KernelPointer prepare_product(const Job& job) { return std::make_unique<ProductKernel>(job); }

}  // namespace hubel::cpu
