// Matrix products, for dense layers and matmul.

#include "core/system.h"
#include "cpu/kernel.h"
#include "cpu/multiplier.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// A matrix of a stack, as the product reads it. One of its strides is 1.
struct Factor {
  Factor(const Job& job, size_t input) : value(job.anchor->inputs[input]) {
    const Dims& dims = job.graph->dims(value);
    rows = dims.end()[-2];
    columns = row_stride = dims.back();
    if (job.anchor->ints[input] != 0) *this = turned();
  }
  Factor turned() const {
    Factor other = *this;
    std::swap(other.rows, other.columns);
    std::swap(other.row_stride, other.column_stride);
    return other;
  }
  const float* at(Buffers buffers, Index matrix, Index row, Index column) const {
    return buffer(buffers, value) + matrix * rows * columns + row * row_stride + column * column_stride;
  }

  ValueId value;
  Index rows, columns, row_stride, column_stride = 1;
};

/// Memory streams at full speed only in runs of about this many floats. So a B that lies along the depth is taken
/// in deep slabs of one panel, and one that lies along the columns in shallow slabs of many.
constexpr Index long_run = 1024, shallow_slab = 64;
constexpr Index most_rows = 48 * tile_rows;

/// An item is a block of rows by a span of panels, in one matrix of the stack. Where those are too few for the
/// threads, the depth is shared out as well, and the items only add up its shares.
class ProductKernel final : public FusedKernel {
 public:
  explicit ProductKernel(const Job& job)
      : FusedKernel(job), a_(job, 0), b_(job, 1), stack_(job.output().elements() / (a_.rows * b_.columns)) {
    const bool is_constant = job.constant_sources && job.graph->values[b_.value].source.defined();
    // A dense layer's changing weights need no packing as the first factor of the turned product.
    turned_ = !is_constant && b_.column_stride > 1 && 4 * a_.rows > simd_.lanes && a_.rows <= b_.columns;
    if (turned_) a_ = std::exchange(b_, a_.turned()).turned();
    const Index rows = a_.rows;
    const Index depth = a_.columns;
    const Index columns = b_.columns;
    // A B that only one block of rows reads is packed on the way, slab by slab.
    packs_ahead_ = is_constant || turned_ || rows > std::min(most_rows, 2 * depth);
    panel_ = even_piece(columns, simd_.panel, simd_.lanes);
    stride_ = round_up(panel_, simd_.lanes);
    cut_into_items();
    row_floats_ = round_up(span_, simd_.lanes) + (span_ > panel_ ? most_lanes : 0);
    shared_floats_ = shares_ > 1 ? round_up(shares_ * items() * block_ * row_floats_, most_lanes) : 0;
    a_rows_ = multiples(block_, a_.row_stride);
    a_depth_ = multiples(slab_, a_.column_stride);
    c_rows_ = multiples(block_, row_floats_);
    out_rows_ = multiples(block_, columns);

    flops = 2.0 * static_cast<double>(stack_ * rows) * static_cast<double>(columns * depth);
    const Index work = static_cast<Index>(flops / 32) + stack_ * (columns * (rows + depth) + rows * depth);
    schedule(job, items(), shares_ > 1 ? shared_floats_ : work, packs_ahead_ ? packed_offset(stack_, 0, 0) : 0);
    if (shares_ > 1) tasks = shares_ * items();
  }

 private:
  struct Item {
    Index matrix;
    Range rows, columns;
  };

  void cut_into_items() {
    const Index threads = get_num_threads();
    const Index panels = ceil_div(b_.columns, panel_);
    const bool streams_rows = !packs_ahead_ && b_.column_stride == 1;
    // A shallow product's time goes into writing its result, which is fastest in a few long runs.
    const bool is_shallow = packs_ahead_ && b_.rows * long_run * Index{sizeof(float)} <= system::level2_cache_bytes() &&
                            b_.columns >= long_run && a_.rows >= 4 * tile_rows;
    const Index spans = streams_rows || is_shallow ? ceil_div(b_.columns, long_run) : panels;
    span_ = panel_ * ceil_div(panels, streams_rows ? round_up(spans, threads) : spans);
    spans_ = ceil_div(b_.columns, span_);
    slab_ = even_piece(b_.rows, streams_rows ? shallow_slab : long_run, most_lanes);
    const Index least_blocks = ceil_div(a_.rows, most_rows);
    const Index tiles = stack_ * spans_ * least_blocks;
    if (threads > 1 && tiles < 8 * threads)
      shares_ = std::clamp<Index>(b_.rows / long_run, 1, ceil_div(8 * threads, tiles));
    const Index blocks = round_up(least_blocks, ceil_div(threads, stack_ * spans_ * shares_));
    const Index even_block = std::max(round_up(ceil_div(a_.rows, blocks), tile_rows), 4 * tile_rows);
    block_ = even_piece(a_.rows, is_shallow ? 2 * tile_rows : even_block, tile_rows);
    blocks_ = ceil_div(a_.rows, block_);
  }

  Index items() const { return stack_ * blocks_ * spans_; }
  Item item_at(Index index) const {
    return {index / spans_ / blocks_, piece(a_.rows, block_, index / spans_ % blocks_),
            piece(b_.columns, span_, index % spans_)};
  }

  /// Panels follow each other `step` apart.
  void pack_panels(float* to, Index step, Buffers buffers, Index matrix, Range depth, Range columns) const {
    const Index band = b_.column_stride == 1 && columns.size() > panel_ ? 4 : depth.size();
    for (Index k = 0; k < depth.size(); k += band) {
      for (Index first = 0; first < columns.size(); first += panel_) {
        pack_matrix(simd_, to + first / panel_ * step + k * stride_, stride_,
                    b_.at(buffers, matrix, depth.begin + k, columns.begin + first), b_.row_stride, b_.column_stride,
                    std::min(band, depth.size() - k), std::min(panel_, columns.size() - first));
      }
    }
  }

  Index packed_offset(Index matrix, Index depth, Index column) const {
    return ((matrix * ceil_div(b_.columns, panel_) + column / panel_) * b_.rows + depth) * stride_;
  }

  void pack(Buffers buffers, float* packed) const override {
    const Index wide = b_.column_stride == 1 ? long_run / simd_.panel * panel_ : panel_;
    const Index deep = b_.column_stride == 1 ? shallow_slab : long_run;
    const Index across = ceil_div(b_.columns, wide);
    const Index down = ceil_div(b_.rows, deep);
    parallel_ranges(stack_ * across * down, stack_ * b_.rows * b_.columns, [&](Range pieces) {
      for (Index index = pieces.begin; index < pieces.end; ++index) {
        const Index matrix = index / down / across;
        const Range depth = piece(b_.rows, deep, index % down);
        const Range columns = piece(b_.columns, wide, index / down % across);
        pack_panels(packed + packed_offset(matrix, depth.begin, columns.begin), b_.rows * stride_, buffers, matrix,
                    depth, columns);
      }
    });
  }

  /// One item's sum over a share of the depth. With a writer, `result` holds only the sums of the earlier slabs.
  void multiply_share(Buffers buffers, const float* packed, const Item& item, Index share_index, float* result,
                      const Evaluator* writer = nullptr) const {
    Scratch scratch;
    const Index step = (packs_ahead_ ? b_.rows : slab_) * stride_;
    const Index panels = ceil_div(item.columns.size(), panel_);
    float* const slab = packs_ahead_ ? nullptr : scratch.take(panels * step);
    const Range own = share(b_.rows, shares_, share_index);
    const Index length = even_piece(own.size(), slab_, most_lanes);
    Backlog nothing{};
    for (Index first = own.begin; first < own.end; first += length) {
      const Range depth{first, std::min(first + length, own.end)};
      const float* const b = packs_ahead_ ? packed + packed_offset(item.matrix, first, item.columns.begin) : slab;
      if (!packs_ahead_) pack_panels(slab, step, buffers, item.matrix, depth, item.columns);
      const bool finishes = writer != nullptr && depth.end == own.end;
      for (Index panel = 0; panel < panels; ++panel) {
        const Range columns = piece(item.columns.size(), panel_, panel);
        const Finish finish =
            finishes ? writer->finish(item.matrix * a_.rows + item.rows.begin, item.columns.begin + columns.begin)
                     : Finish{nullptr};
        simd_.multiply({.a = a_.at(buffers, item.matrix, item.rows.begin, first),
                        .a_rows = a_rows_.data(),
                        .a_depth = a_depth_.data(),
                        .b = b + panel * step,
                        .b_stride = stride_,
                        .c = result + columns.begin,
                        .c_rows = c_rows_.data(),
                        .rows = item.rows.size(),
                        .columns = columns.size(),
                        .depth = depth.size(),
                        .accumulate = first > own.begin,
                        .finish = finishes ? &finish : nullptr,
                        .finish_rows = out_rows_.data()},
                       nothing);
      }
    }
  }

  void begin(Buffers buffers, const float* packed, float* shared) const override {
    parallel_for(shares_ * items(), [&](Index task) {
      multiply_share(buffers, packed, item_at(task % items()), task / items(), shared + task * block_ * row_floats_);
    });
  }

  void run_part(const Part& part) const override {
    const Index floats = block_ * row_floats_;
    float* const result = part.scratch.take(floats);
    float* const upright = part.scratch.take(turned_ ? floats : 0);
    const bool finishes = shares_ == 1 && !turned_ && writer_.runs_inline();
    for (Index index = part.items.begin; index < part.items.end; ++index) {
      const auto [matrix, rows, columns] = item_at(index);
      if (shares_ == 1) {
        multiply_share(part.buffers, part.packed, {matrix, rows, columns}, 0, result,
                       finishes ? &part.writer : nullptr);
      } else {
        std::fill_n(result, floats, 0.0F);
        for (Index at = 0; at < shares_; ++at)
          add_floats(simd_, result, part.shared + (at * items() + index) * floats, rows.size() * row_floats_);
      }
      if (finishes) {
        part.writer.run_rest(rows.moved(matrix * a_.rows), columns);
      } else if (turned_) {
        simd_.transpose(upright, rows.size(), result, row_floats_, rows.size(), columns.size());
        part.writer.run(columns.moved(matrix * b_.columns), rows, upright, rows.size());
      } else {
        part.writer.run(rows.moved(matrix * a_.rows), columns, result, row_floats_);
      }
    }
  }

  Factor a_, b_;
  bool turned_, packs_ahead_;
  Index stack_, panel_, stride_, span_, spans_, row_floats_, block_, blocks_, slab_, shares_ = 1;
  Dims a_rows_, a_depth_, c_rows_, out_rows_;
};

}  // namespace

KernelPointer prepare_product(const Job& job) { return std::make_unique<ProductKernel>(job); }

}  // namespace hubel::cpu
