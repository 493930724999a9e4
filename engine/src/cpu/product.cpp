// Matrix products, for dense layers and matmul.

#include "cpu/kernel.h"
#include "cpu/multiplier.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// An item is a block of rows by a panel of columns, in one matrix of the stack.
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
    const Index wanted_blocks = ceil_div(get_num_threads(), stack_ * panels_);
    block_ =
        even_piece(rows_, std::clamp<Index>(ceil_div(rows_, wanted_blocks), 4 * tile_rows, 48 * tile_rows), tile_rows);
    blocks_ = ceil_div(rows_, block_);
    slab_ = even_piece(depth_, 128, most_lanes);
    a_rows_ = multiples(block_, a_row_);
    a_depth_ = multiples(slab_, a_column_);
    c_rows_ = multiples(block_, stride_);

    flops = 2.0 * static_cast<double>(stack_ * rows_) * static_cast<double>(columns_ * depth_);
    // A changing B that only one block of rows reads is packed on the way, slab by slab.
    const bool packs_ahead = blocks_ > 4 || (job.constant_sources && job.graph->values[b_].source.defined());
    schedule(job, stack_ * blocks_ * panels_, static_cast<Index>(flops / 32) + stack_ * columns_ * (rows_ + depth_),
             packs_ahead ? stack_ * panels_ * depth_ * stride_ : 0);
  }

 private:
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

  void run_part(const Part& part) const override {
    float* const slab = part.scratch.take(slab_ * stride_);
    float* const result = part.scratch.take(block_ * stride_);
    Multiplier multiply(simd_);
    for (Index item = part.items.begin; item < part.items.end; ++item) {
      const Index matrix = item / panels_ / blocks_;
      const Range rows = piece(rows_, block_, item / panels_ % blocks_);
      const Range columns = piece(columns_, panel_, item % panels_);
      const float* const a = buffer(part.buffers, a_) + matrix * rows_ * depth_ + rows.begin * a_row_;
      for (Index k = 0; k < depth_; k += slab_) {
        const Range depth{k, std::min(k + slab_, depth_)};
        const float* b = slab;
        if (part.packed != nullptr) {
          b = part.packed + ((matrix * panels_ + item % panels_) * depth_ + k) * stride_;
        } else {
          pack_slab(slab, buffer(part.buffers, b_), matrix, depth, columns);
          const bool is_last = depth.end == depth_;
          prefetch_slab(buffer(part.buffers, b_), matrix, piece(depth_, slab_, is_last ? 0 : k / slab_ + 1),
                        is_last ? piece(columns_, panel_, (item + 1) % panels_) : columns);
        }
        multiply({a + k * a_column_,
                  a_rows_.data(),
                  a_depth_.data(),
                  b,
                  stride_,
                  result,
                  c_rows_.data(),
                  rows.size(),
                  columns.size(),
                  depth.size(),
                  k > 0,
                  {},
                  {}});
      }
      part.writer.run({matrix * rows_ + rows.begin, matrix * rows_ + rows.end}, columns, result, stride_);
    }
  }

  ValueId a_, b_;
  Index stack_, rows_, columns_, depth_;
  Index a_row_, a_column_, b_row_, b_column_;
  Index panel_, stride_, panels_, block_, blocks_, slab_;
  Dims a_rows_, a_depth_, c_rows_;
};

}  // namespace

KernelPointer prepare_product(const Job& job) { return std::make_unique<ProductKernel>(job); }

}  // namespace hubel::cpu
