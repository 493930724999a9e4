// Convolution by patches: the receptive fields of a few dozen neurons are copied into rows that stay
// in the cache. Vectors then run along those rows, which suits few channels, and each neuron can
// have a field of its own.

#include <cstring>

#include "cpu/convolution.h"
#include "cpu/fields.h"
#include "cpu/multiplier.h"

namespace hubel::cpu {
namespace {

/// A matrix of patches.
struct PatchRows {
  PatchRows(const SlidingShape& layer, Index lanes)
      : depth(layer.rows.kernel * layer.columns.kernel * layer.in_channels),
        stride(round_up(depth, lanes)),
        height(std::clamp<Index>((6 << 10) / stride / 12 * 12, 24, 96)) {}
  Index floats() const { return height * stride + most_lanes; }

  Index depth, stride, height;
};

/// The forward pass, reaching as far as the job's templates can.
Pass widened(const Job& job, const SlidingShape& layer) {
  Pass pass(layer, false);
  for (Sweep* sweep : {&pass.rows, &pass.columns}) {
    sweep->lowest -= FieldSource::is_dynamic(job) ? FieldSource::reach : 0;
    sweep->highest += FieldSource::is_dynamic(job) ? FieldSource::reach : 0;
  }
  return pass;
}

/// Blocks of the input, and the patches in them.
struct Gatherer {
  Gatherer(const Job& job, const SlidingShape& layer, const Routines& routines, Index out_stride)
      : simd(routines),
        rows(layer, simd.lanes),
        tiling(widened(job, layer), block_positions(layer, out_stride), layer.in_channels, out_stride, false),
        fields(job, layer, tiling.phases[0].offsets, tiling.in_layout) {}

  Index block_positions(const SlidingShape& layer, Index out_stride) const {
    const Index floats = layer.in_channels * layer.rows.stride * layer.columns.stride + out_stride;
    return std::clamp<Index>((16 << 10) / floats, rows.height, 1024);
  }

  /// One thread's memory.
  struct Run {
    Run(const Gatherer& gatherer, Buffers buffers, Scratch& scratch)
        : g(gatherer),
          reader(g.fields, buffers, scratch, g.rows.height),
          staging(scratch.take(g.tiling.in_floats())),
          patches(scratch.take(g.rows.floats())) {}

    /// Calls `use(pixels)` each time that `patches` holds some of the block's pixels.
    template <class Use>
    void for_each_piece(Evaluator& input, const Tiling::Block& block, const Use& use) {
      g.tiling.fetch(input, block, staging);
      for (Index index = 0; index * g.rows.height < block.positions; ++index) {
        const Range pixels = piece(block.positions, g.rows.height, index);
        g.simd.gather(
            reader.select(block.out, pixels, staging, &g.tiling.in_pixels[pixels.begin], patches, g.rows.stride));
        use(pixels);
      }
    }

    const Gatherer& g;
    FieldSource::Reader reader;
    float *staging, *patches;
  };

  const Routines& simd;
  PatchRows rows;
  Tiling tiling;
  FieldSource fields;
};

/// An item is a block.
class PatchKernel final : public FusedKernel {
 public:
  PatchKernel(const Job& job, const SlidingShape& layer)
      : FusedKernel(job),
        layer_(layer),
        reader_(Program::reader(job, 0)),
        weights_(job.anchor->inputs[1]),
        stride_(round_up(layer.out_channels, 4)),
        gatherer_(job, layer, simd_, stride_),
        patch_rows_(multiples(gatherer_.rows.height, gatherer_.rows.stride)),
        weight_rows_(multiples(layer.out_channels, gatherer_.rows.depth)) {
    schedule(job, gatherer_.tiling.block_count(), writer_.rows() * writer_.columns() * gatherer_.rows.stride / 8);
  }

 private:
  void run_part(const Part& part) const override {
    const Tiling& tiling = gatherer_.tiling;
    const PatchRows& rows = gatherer_.rows;
    Evaluator reader(reader_, part.buffers, part.scratch);
    Gatherer::Run run(gatherer_, part.buffers, part.scratch);
    float* const result = part.scratch.take(tiling.out_floats());
    for (Index item = part.items.begin; item < part.items.end; ++item) {
      const Tiling::Block block = tiling.block(item, {0, layer_.in_channels}, {0, layer_.out_channels});
      run.for_each_piece(reader, block, [&](Range pixels) {
        simd_.dots({run.patches, patch_rows_.data(), buffer(part.buffers, weights_), weight_rows_.data(),
                    result + pixels.begin * stride_, stride_, pixels.size(), layer_.out_channels, rows.depth, false});
      });
      write_box(part.writer, tiling.out_extent, block.out, result, tiling.out_layout);
    }
  }

  const SlidingShape layer_;
  const Program reader_;
  const ValueId weights_;
  const Index stride_;
  const Gatherer gatherer_;
  const Dims patch_rows_, weight_rows_;
};

/// Rows are output channels, columns run along the patches, and the depth runs over pixels.
class PatchWeightGrad final : public WeightGradKernel {
 public:
  PatchWeightGrad(const Job& job, const SlidingShape& layer)
      : WeightGradKernel(job, Pass(layer, false), round_up(layer.in_channels, most_lanes), 64),
        gatherer_(job, layer, simd_, out_slice_),
        maps_(multiples(out_slice_, 1)),
        sum_rows_(multiples(out_slice_, gatherer_.rows.stride)) {
    schedule(gatherer_.tiling.block_count());
  }

 private:
  void run_task(const Task& task) const override {
    const Tiling& tiling = gatherer_.tiling;
    const PatchRows& rows = gatherer_.rows;
    Gatherer::Run run(gatherer_, task.buffers, task.scratch);
    float* const gradient = task.scratch.take(tiling.out_floats());
    float* const sums = task.scratch.take(out_slice_ * rows.stride);
    const Index panel = even_piece(rows.depth, simd_.panel, simd_.lanes);
    Multiplier multiply(simd_);
    for (Index index = task.blocks.begin; index < task.blocks.end; ++index) {
      const Tiling::Block block = tiling.block(index, task.in, task.out);
      read_box(task.dy, tiling.out_extent, block.out, gradient, tiling.out_layout);
      run.for_each_piece(task.x, block, [&](Range pixels) {
        for (Index left = 0; left < rows.depth; left += panel) {
          multiply({gradient, maps_.data(), &tiling.out_pixels[pixels.begin], run.patches + left, rows.stride,
                    sums + left, sum_rows_.data(), task.out.size(), std::min(panel, rows.depth - left), pixels.size(),
                    index > task.blocks.begin || pixels.begin > 0});
        }
      });
    }
    pack_matrix(simd_, task.result, rows.depth, sums, rows.stride, 1, task.out.size(), rows.depth);
  }

  const Gatherer gatherer_;
  const Dims maps_, sum_rows_;
};

/// Makes the gradients of the patches, and adds each to where its taps came from. An item is an image.
class PatchInputGrad final : public FusedKernel {
 public:
  PatchInputGrad(const Job& job, const SlidingShape& layer)
      : FusedKernel(job),
        layer_(layer),
        pass_(widened(job, layer)),
        reader_(Program::reader(job, 0)),
        weights_(job.anchor->inputs[1]),
        rows_(layer, simd_.lanes),
        layout_(Layout::dense(side(pass_.rows), side(pass_.columns), round_up(layer.in_channels, simd_.lanes))),
        fields_(job, layer, square_field(), layout_),
        maps_(multiples(layer.out_channels, 1)),
        gradient_rows_(multiples(rows_.height, layer.out_channels)),
        patch_rows_(multiples(rows_.height, rows_.stride)) {
    schedule(job, layer.batch, static_cast<Index>(pass_.multiplications / 8));
  }

 private:
  /// An image with all the border that its taps reach.
  static Index side(const Sweep& sweep) { return std::max(sweep.reach(sweep.output), sweep.input - sweep.lowest); }

  Dims square_field() const {
    Dims offsets;
    for (const Sweep::Tap& y : pass_.rows.phases[0]) {
      for (const Sweep::Tap& x : pass_.columns.phases[0]) {
        offsets.push_back((y.offset - pass_.rows.lowest) * layout_.row +
                          (x.offset - pass_.columns.lowest) * layout_.pixel);
      }
    }
    return offsets;
  }

  void run_part(const Part& part) const override {
    Evaluator reader(reader_, part.buffers, part.scratch);
    FieldSource::Reader fields(fields_, part.buffers, part.scratch, rows_.height);
    float* const image = part.scratch.take(layout_.image);
    float* const patches = part.scratch.take(rows_.floats());
    float* const gradient = part.scratch.take(rows_.height * layer_.out_channels);
    auto* const origins = part.scratch.take<Index>(rows_.height);
    const Index width = layer_.columns.output;
    const Index neurons = layer_.rows.output * width;
    const Index panel = even_piece(rows_.depth, simd_.panel, simd_.lanes);
    Multiplier multiply(simd_);
    for (Index item = part.items.begin; item < part.items.end; ++item) {
      std::memset(image, 0, layout_.image * sizeof(float));
      for (Index index = 0; index * rows_.height < neurons; ++index) {
        const Range pixels = piece(neurons, rows_.height, index);
        reader.run(pixels.moved(item * neurons), {0, layer_.out_channels}, gradient, layer_.out_channels);
        for (Index left = 0; left < rows_.depth; left += panel) {
          multiply({gradient, gradient_rows_.data(), maps_.data(), buffer(part.buffers, weights_) + left, rows_.depth,
                    patches + left, patch_rows_.data(), pixels.size(), std::min(panel, rows_.depth - left),
                    layer_.out_channels, false});
        }
        for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel) {
          origins[pixel - pixels.begin] =
              pixel / width * pass_.rows.step * layout_.row + pixel % width * pass_.columns.step * layout_.pixel;
        }
        simd_.scatter(fields.select({{item, item + 1}, {0, layer_.rows.output}, {0, width}, {}}, pixels, image, origins,
                                    patches, rows_.stride));
      }
      const Box whole{{item, item + 1},
                      {pass_.rows.lowest, layer_.rows.input},
                      {pass_.columns.lowest, layer_.columns.input},
                      {0, layer_.in_channels}};
      write_box(part.writer, pass_.in_extent(), whole, image, layout_);
    }
  }

  const SlidingShape layer_;
  const Pass pass_;
  const Program reader_;
  const ValueId weights_;
  const PatchRows rows_;
  const Layout layout_;
  const FieldSource fields_;
  const Dims maps_, gradient_rows_, patch_rows_;
};

}  // namespace

KernelPointer patch_convolution(const Job& job, const SlidingShape& layer) {
  return std::make_unique<PatchKernel>(job, layer);
}
KernelPointer patch_input_grad(const Job& job, const SlidingShape& layer) {
  return std::make_unique<PatchInputGrad>(job, layer);
}
KernelPointer patch_weight_grad(const Job& job, const SlidingShape& layer) {
  return std::make_unique<PatchWeightGrad>(job, layer);
}

}  // namespace hubel::cpu
