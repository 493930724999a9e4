// Depthwise convolution and perceptron layers: windows that never mix channels.

#include <numeric>

#include "cpu/convolution.h"

namespace hubel::cpu {
namespace {

/// The division that both kernels share. An item is one slice of a block's channels.
struct Slices {
  /// Blocks are `growth` times as large as those that fit the first cache with input and output.
  Slices(const Pass& pass, const Routines& simd, bool plain_input, Index growth = 1)
      : channels(pass.in_channels),
        width(even_piece(channels, 1024, simd.lanes)),
        count(ceil_div(channels, width)),
        padded(round_up(channels, simd.lanes)),
        tiling(pass, growth * block_positions(pass), width, width, plain_input) {
    for (const Tiling::Phase& phase : tiling.phases) rows += std::ssize(phase.weights) + 1;
  }

  Index block_positions(const Pass& pass) const {
    // Blocks that overlap their neighbours are larger than the first cache, to keep the overlap small.
    const Index floats = pass.rows.reach(1) > pass.rows.step ? 64 << 10 : 8 << 10;
    const Index pixels =
        std::max(pass.rows.step * pass.columns.step, pass.rows.phase_count() * pass.columns.phase_count());
    const Index fitting = std::clamp<Index>(floats / pixels / width, 4, 512);
    // Whole rows are worth a larger block: they can be read where they lie.
    return pass.columns.positions() <= 4 * fitting ? std::max(fitting, pass.columns.positions()) : fitting;
  }

  Index items() const { return tiling.block_count() * count; }
  Tiling::Block block(Index item) const {
    const Range slice = piece(channels, width, item % count);
    return tiling.block(item / count, slice, slice);
  }

  /// Calls `visit(slide, offset)` for each phase. `offset` leads to its rows of weights.
  template <class Visit>
  void for_each_phase(const Tiling::Block& block, const float* in, float* out, const Visit& visit) const {
    Index row = 0;
    for (const Tiling::Phase& phase : tiling.phases) {
      visit(Slide{in, tiling.in_pixels.data(), phase.offsets.data(), out + phase.out_offset, tiling.out_pixels.data(),
                  block.positions, std::ssize(phase.offsets), block.in.channels.size(), tiling.next_block_distance()},
            row * padded + block.in.channels.begin);
      row += std::ssize(phase.offsets) + 1;
    }
  }

  Index channels, width, count, padded;
  Tiling tiling;
  /// Each phase has a row of weights for each tap, and one for its bias.
  Index rows = 0;
};

class DepthwiseKernel final : public FusedKernel {
 public:
  DepthwiseKernel(const Job& job, const Pass& pass, bool shared)
      : FusedKernel(job),
        reader_(Program::reader(job, 0)),
        slices_(pass, simd_, reader_.is_plain()),
        weights_(job.anchor->inputs[1]),
        bias_(job.anchor->inputs.size() > 2 ? job.anchor->inputs[2] : no_value),
        channel_stride_(shared ? 0 : pass.taps) {
    schedule(job, slices_.items(), static_cast<Index>(pass.multiplications), slices_.rows * slices_.padded);
  }

 private:
  void pack(Buffers buffers, float* packed) const override {
    const float* const weights = buffer(buffers, weights_);
    const float* bias = buffer(buffers, bias_);
    for (const Tiling::Phase& phase : slices_.tiling.phases) {
      for (const Index tap : phase.weights) {
        for (Index c = 0; c < slices_.channels; ++c) packed[c] = weights[c * channel_stride_ + tap];
        packed += slices_.padded;
      }
      packed = std::fill_n(packed, slices_.padded, bias != nullptr ? *bias++ : 0.0F);
    }
  }

  void run_part(const Part& part) const override {
    const Tiling& tiling = slices_.tiling;
    Evaluator reader(reader_, part.buffers, part.scratch);
    float* const staging = part.scratch.take(tiling.in_floats());
    float* const result = part.scratch.take(tiling.out_floats());
    for (Index item = part.items.begin; item < part.items.end; ++item) {
      const Tiling::Block block = slices_.block(item);
      slices_.for_each_phase(
          block, tiling.fetch(reader, block, staging), result,
          [&](const Slide& slide, Index offset) { simd_.slide(slide, part.packed + offset, slices_.padded); });
      write_box(part.writer, tiling.out_extent, block.out, result, tiling.out_layout);
    }
  }

  const Program reader_;
  const Slices slices_;
  const ValueId weights_, bias_;
  const Index channel_stride_;
};

class DepthwiseWeightGrad final : public Kernel {
 public:
  DepthwiseWeightGrad(const Job& job, const Pass& pass, bool shared)
      : x_(Program::reader(job, 0)),
        dy_(Program::reader(job, 1)),
        slices_(pass, simd_, x_.is_plain(), x_.is_plain() ? 4 : 1),
        outputs_(job.anchor->outputs),
        taps_(pass.taps),
        shared_(shared),
        parts_(part_count(slices_.items(), static_cast<Index>(pass.multiplications))),
        sum_count_(slices_.rows * slices_.padded) {
    workspace_bytes = parts_ * sum_count_ * Index{sizeof(double)};
  }

  void run(Buffers buffers, void* workspace) const override {
    auto* const sums = static_cast<double*>(workspace);
    parallel_for(parts_, [&](Index part) {
      sum_items(buffers, share(slices_.items(), parts_, part), sums + part * sum_count_);
    });
    for (Index part = 1; part < parts_; ++part) {
      for (Index i = 0; i < sum_count_; ++i) sums[i] += sums[part * sum_count_ + i];
    }
    const double* row = sums;
    const auto store_row = [&](float* to) {
      if (shared_) *to = static_cast<float>(std::accumulate(row, row + slices_.channels, 0.0));
      for (Index c = 0; !shared_ && c < slices_.channels; ++c) to[c * taps_] = static_cast<float>(row[c]);
    };
    for (size_t phase = 0; phase < slices_.tiling.phases.size(); ++phase, row += slices_.padded) {
      for (const Index tap : slices_.tiling.phases[phase].weights) {
        store_row(buffer(buffers, outputs_[0]) + tap);
        row += slices_.padded;
      }
      if (outputs_.size() > 1) store_row(buffer(buffers, outputs_[1]) + phase);
    }
  }

 private:
  void sum_items(Buffers buffers, Range items, double* sums) const {
    const Tiling& tiling = slices_.tiling;
    Scratch scratch;
    Evaluator x(x_, buffers, scratch);
    Evaluator dy(dy_, buffers, scratch);
    float* const staging = scratch.take(tiling.in_floats());
    float* const gradient = scratch.take(tiling.out_floats());
    std::fill_n(sums, sum_count_, 0.0);
    for (Index item = items.begin; item < items.end; ++item) {
      const Tiling::Block block = slices_.block(item);
      read_box(dy, tiling.out_extent, block.out, gradient, tiling.out_layout);
      slices_.for_each_phase(block, tiling.fetch(x, block, staging), gradient, [&](const Slide& slide, Index offset) {
        simd_.correlate[shared_ ? 1 : 0](slide, sums + offset, slices_.padded);
      });
    }
  }

  const Routines& simd_ = routines();
  const Program x_, dy_;
  const Slices slices_;
  const ValueIds outputs_;
  const Index taps_;
  const bool shared_;
  const Index parts_, sum_count_;
};

}  // namespace

KernelPointer depthwise_convolution(const Job& job, const Pass& pass, bool shared) {
  return std::make_unique<DepthwiseKernel>(job, pass, shared);
}

KernelPointer depthwise_weight_grad(const Job& job, const Pass& pass, bool shared) {
  return std::make_unique<DepthwiseWeightGrad>(job, pass, shared);
}

}  // namespace hubel::cpu
