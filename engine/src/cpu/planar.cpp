// Convolution at stride 1 with vectors along the pixels, for layers with few output channels. A block
// is turned into one plane for each channel, where a tap is the same plane a little further on. The
// positions between the rows' ends are computed too, and thrown away.

#include "cpu/convolution.h"
#include "cpu/multiplier.h"

namespace hubel::cpu {
namespace {

struct Planar {
  Planar(const Pass& pass, Index in_channels, Index out_channels, const Routines& routines)
      : simd(routines),
        tiling(pass, std::clamp<Index>((12 << 10) / (in_channels + out_channels), 4 * simd.panel, 1024), in_channels,
               out_channels, false),
        channels(in_channels),
        out_layout{tiling.in_layout.image / channels * out_channels, tiling.in_layout.row / channels * out_channels,
                   out_channels},
        // An odd number of cache lines keeps the planes out of each other's cache sets.
        plane(round_up(tiling.in_floats() / channels + simd.panel, 2 * most_lanes) + most_lanes),
        plane_rows(multiples(out_channels, plane)) {
    for (const Index tap : tiling.phases[0].offsets) {
      for (Index c = 0; c < channels; ++c) taps.push_back(c * plane + tap / channels);
    }
  }

  /// How many positions of a plane span the block's outputs.
  Index span(const Tiling::Block& block) const { return tiling.in_pixels[block.positions - 1] / channels + 1; }

  void fetch(Evaluator& reader, const Tiling::Block& block, float* staging, float* planes) const {
    tiling.fetch(reader, block, staging);
    simd.transpose(planes, plane, staging, channels,
                   span(block) + std::ranges::max(tiling.phases[0].offsets) / channels, channels);
  }

  /// Queues what the two programs will touch for a block, if there is one.
  void queue(Prefetcher& ahead, Index steps, const Evaluator& in, const Evaluator& out, Index index,
             Range out_channels) const {
    ahead.expect(steps);
    if (index >= tiling.block_count()) return;
    const Tiling::Block block = tiling.block(index, {0, channels}, out_channels);
    ahead.queue(in, tiling.in_extent, block.in);
    ahead.queue(out, tiling.out_extent, block.out);
  }

  const Routines& simd;
  Tiling tiling;
  Index channels;
  /// For outputs with their channels side by side, at the places that they have in a plane.
  Layout out_layout;
  Index plane;
  /// Where each output channel's plane starts, and each tap and input channel's.
  Dims plane_rows, taps;
};

/// Rows are output channels and columns are positions. An item is a block.
class PlanarKernel final : public FusedKernel {
 public:
  PlanarKernel(const Job& job, const Pass& pass)
      : FusedKernel(job),
        pass_(pass),
        reader_(Program::reader(job, 0)),
        weights_(job.anchor->inputs[1]),
        planar_(pass, pass.in_channels, pass.out_channels, simd_) {
    // Weights are stored as [the layer's output][tap][the layer's input].
    const Index layer_in = pass.backward ? pass.out_channels : pass.in_channels;
    weight_rows_ = multiples(pass.out_channels, pass.backward ? 1 : pass.taps * layer_in);
    for (const Index tap : planar_.tiling.phases[0].weights) {
      for (Index c = 0; c < pass.in_channels; ++c)
        weight_depth_.push_back(tap * layer_in + c * (pass.backward ? pass.taps * layer_in : 1));
    }
    schedule(job, planar_.tiling.block_count(), static_cast<Index>(pass.multiplications / 8));
  }

 private:
  void run_part(const Part& part) const override {
    const Planar& p = planar_;
    const Index maps = pass_.out_channels;
    Evaluator reader(reader_, part.buffers, part.scratch);
    float* const staging = part.scratch.take(p.plane * std::max(p.channels, maps));
    float* const planes = part.scratch.take(p.plane * p.channels);
    float* const result = part.scratch.take(p.plane * maps);
    Backlog none{};
    Prefetcher ahead;
    for (Index item = part.items.begin; item < part.items.end; ++item) {
      const Tiling::Block block = p.tiling.block(item, {0, p.channels}, {0, maps});
      p.fetch(reader, block, staging, planes);
      p.queue(ahead, ceil_div(p.span(block), simd_.panel), reader, part.writer, item + 1, {0, maps});
      for (Index left = 0; left < p.span(block); left += simd_.panel) {
        simd_.work_off(ahead.backlog, 1);
        simd_.multiply({.a = buffer(part.buffers, weights_),
                        .a_rows = weight_rows_.data(),
                        .a_depth = weight_depth_.data(),
                        .b = planes + left,
                        .c = result + left,
                        .c_rows = p.plane_rows.data(),
                        .rows = maps,
                        .columns = simd_.panel,
                        .depth = std::ssize(p.taps),
                        .b_depth = p.taps.data()},
                       none);
      }
      simd_.transpose(staging, maps, result, p.plane, maps, p.span(block));
      write_box(part.writer, p.tiling.out_extent, block.out, staging, p.out_layout);
    }
  }

  const Pass pass_;
  const Program reader_;
  const ValueId weights_;
  const Planar planar_;
  Dims weight_rows_, weight_depth_;
};

/// Each weight's gradient is the dot product of two planes.
class PlanarWeightGrad final : public WeightGradKernel {
 public:
  PlanarWeightGrad(const Job& job, const Pass& pass)
      : WeightGradKernel(job, pass, round_up(pass.in_channels, most_lanes), 64),
        planar_(pass, pass.in_channels, out_slice_, simd_) {
    schedule(planar_.tiling.block_count());
  }

 private:
  void run_task(const Task& task) const override {
    const Planar& p = planar_;
    const Index depth = std::ssize(p.taps);
    const Index stride = round_up(depth, 4);
    float* const staging = task.scratch.take(p.plane * std::max(p.channels, out_slice_));
    float* const planes = task.scratch.take(p.plane * p.channels);
    float* const gradients = task.scratch.take(p.plane * out_slice_);
    float* const sums = task.scratch.take(out_slice_ * stride);
    Prefetcher ahead;
    for (Index index = task.blocks.begin; index < task.blocks.end; ++index) {
      const Tiling::Block block = p.tiling.block(index, task.in, task.out);
      p.fetch(task.x, block, staging, planes);
      std::fill_n(staging, p.span(block) * out_slice_, 0.0F);
      read_box(task.dy, p.tiling.out_extent, block.out, staging, p.out_layout);
      simd_.transpose(gradients, p.plane, staging, out_slice_, p.span(block), task.out.size());
      p.queue(ahead, ceil_div(depth, 4), task.x, task.dy, index + 1, task.out);
      for (Index tap = 0; tap < depth; tap += 4) {
        simd_.work_off(ahead.backlog, 1);
        simd_.dots({gradients, p.plane_rows.data(), planes, &p.taps[tap], sums + tap, stride, task.out.size(),
                    std::min<Index>(depth - tap, 4), p.span(block), index > task.blocks.begin});
      }
    }
    pack_matrix(simd_, task.result, depth, sums, stride, 1, task.out.size(), depth);
  }

  const Planar planar_;
};

}  // namespace

KernelPointer planar_convolution(const Job& job, const Pass& pass) { return std::make_unique<PlanarKernel>(job, pass); }
KernelPointer planar_weight_grad(const Job& job, const Pass& pass) {
  return std::make_unique<PlanarWeightGrad>(job, pass);
}

}  // namespace hubel::cpu
