// Any convolution as an implicit matrix product: tables of offsets stand in for an im2col buffer.

#include "core/system.h"
#include "cpu/convolution.h"
#include "cpu/multiplier.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// How many positions a block can have while what it reads and writes fills a part of the second
/// cache, which must also hold the next block.
Index cached_positions(const Pass& pass, Index in_floats, Index out_floats, Index most) {
  const Index floats = in_floats * pass.rows.step * pass.columns.step +
                       out_floats * pass.rows.phase_count() * pass.columns.phase_count();
  // Windows that overlap need larger blocks, or these would be mostly border.
  const Index least = std::min((pass.taps > 1 ? 16 : 4) * tile_rows, most);
  const Index bytes = std::max<Index>(system::level2_cache_bytes() / 8, 128 << 10);
  return std::clamp(bytes / Index{sizeof(float)} / floats, least, most);
}

/// For each tap and channel, the offset from a position's input pixel.
Dims channel_offsets(const Tiling::Phase& phase, Index channels) {
  Dims offsets;
  offsets.reserve(phase.offsets.size() * channels);
  for (const Index tap : phase.offsets) {
    for (Index c = 0; c < channels; ++c) offsets.push_back(tap + c);
  }
  return offsets;
}

/// Rows are positions and columns are output channels. An item is one panel of a block.
class DirectKernel final : public FusedKernel {
 public:
  DirectKernel(const Job& job, const Pass& pass)
      : FusedKernel(job),
        pass_(pass),
        reader_(Program::reader(job, 0)),
        x_(job.companion != nullptr ? std::optional(Program::reader(job.of_companion(), 0)) : std::nullopt),
        weights_(job.anchor->inputs[1]),
        group_in_(pass.in_channels / pass.groups),
        group_out_(pass.out_channels / pass.groups),
        panel_(balanced_panel(group_out_, pass.groups * ceil_div(all_positions(), 16 * tile_rows))),
        stride_(round_up(panel_, simd_.lanes)),
        group_panels_(ceil_div(group_out_, panel_)),
        panels_(pass.groups * group_panels_),
        tiling_(pass, block_positions(), pass.in_channels, stride_, reader_.is_plain()),
        places_(tiling_.places_in_output(pass.out_channels)) {
    for (const Tiling::Phase& phase : tiling_.phases) {
      depth_offsets_.push_back(channel_offsets(phase, group_in_));
      depth_ += std::ssize(depth_offsets_.back());
    }
    if (job.companion != nullptr) {
      sum_gradient(job.companion->outputs[0], panels_ * depth_ * stride_);
      sum_rows_ = multiples(depth_, stride_);
    }
    schedule(job, tiling_.block_count() * panels_,
             static_cast<Index>(pass.multiplications / 16) + writer_.rows() * writer_.columns(),
             std::max<Index>(panels_ * depth_ * stride_, 1), tiling_.in_floats() > 0 ? panels_ : 1);
  }

 private:
  Index all_positions() const { return pass_.batch * pass_.rows.positions() * pass_.columns.positions(); }

  Index block_positions() const {
    const Index for_all_threads = ceil_div(all_positions() * panels_, 2 * Index{get_num_threads()});
    const Index most = 32 * tile_rows / (pass_.rows.phase_count() * pass_.columns.phase_count());
    return cached_positions(pass_, reader_.traffic(), writer_.traffic(),
                            std::max(4 * tile_rows, std::min(most, for_all_threads)));
  }

  void pack(Buffers buffers, float* packed) const override {
    parallel_ranges(panels_, panels_ * depth_ * stride_, [&](Range panels) {
      float* to = packed + panels.begin * depth_ * stride_;
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        for (const Tiling::Phase& phase : tiling_.phases) {
          for (const Index tap : phase.weights) {
            pack_tap(simd_, pass_, buffer(buffers, weights_), panel / group_panels_, tap, {0, group_in_},
                     piece(group_out_, panel_, panel % group_panels_), to, stride_);
            to += group_in_ * stride_;
          }
        }
      }
    });
  }

  void store_gradient(float* gradient, float* sums) const override {
    for (Index panel = 0; panel < panels_; ++panel) {
      const Range in = piece(group_out_, panel_, panel);
      pack_matrix(simd_, gradient + in.begin, group_out_, sums + panel * depth_ * stride_, stride_, 1, depth_,
                  in.size());
    }
  }

  void run_part(const Part& part) const override {
    Evaluator reader(reader_, part.buffers, part.scratch);
    std::optional<Evaluator> x;
    if (x_) x.emplace(*x_, part.buffers, part.scratch);
    float* const staging = part.scratch.take(tiling_.in_floats());
    float* const result = part.scratch.take(tiling_.out_floats());
    Multiplier multiply(simd_);
    const auto block_at = [&](Index index) {
      return tiling_.block(index, {0, pass_.in_channels}, {0, pass_.out_channels});
    };
    for (Index index = part.items.begin / panels_; index * panels_ < part.items.end; ++index) {
      Tiling::Block block = block_at(index);
      const float* const input = tiling_.fetch(reader, block, staging);
      const Range panels = clip(part.items.moved(-index * panels_), panels_);
      multiply.expect(Multiplier::steps(panels.size() * (x ? 2 : 1), block.positions, depth_));
      if ((index + 1) * panels_ < part.items.end) {
        const Tiling::Block next = block_at(index + 1);
        multiply.queue(reader, tiling_.in_extent, next.in);
        if (x) multiply.queue(*x, tiling_.out_extent, next.out);
        multiply.queue(part.writer, tiling_.out_extent, next.out);
      }
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Index group = panel / group_panels_;
        block.out.channels = piece(group_out_, panel_, panel % group_panels_).moved(group * group_out_);
        const float* weights = part.packed + panel * depth_ * stride_;
        if (x) {
          read_box(*x, tiling_.out_extent, block.out, result, tiling_.out_layout);
          multiply({input, depth_offsets_[0].data(), tiling_.in_pixels.data(), result, stride_,
                    part.gradient + panel * depth_ * stride_, sum_rows_.data(), depth_, block.out.channels.size(),
                    block.positions, true});
        }
        const Index first = tiling_.first_output(block);
        const Finish finish = first >= 0 ? part.writer.finish(first, block.out.channels.begin) : Finish{nullptr};
        for (size_t phase = 0; phase < tiling_.phases.size(); ++phase) {
          const Dims& depth = depth_offsets_[phase];
          multiply({.a = input + group * group_in_,
                    .a_rows = tiling_.in_pixels.data(),
                    .a_depth = depth.data(),
                    .b = weights,
                    .b_stride = stride_,
                    .c = result + tiling_.phases[phase].out_offset,
                    .c_rows = tiling_.out_pixels.data(),
                    .rows = block.positions,
                    .columns = block.out.channels.size(),
                    .depth = std::ssize(depth),
                    .finish = finish.out != nullptr ? &finish : nullptr,
                    .finish_rows = places_.data()});
          weights += std::ssize(depth) * stride_;
        }
        if (finish.out == nullptr) {
          write_box(part.writer, tiling_.out_extent, block.out, result, tiling_.out_layout);
        } else {
          finish_box(part.writer, tiling_.out_extent, block.out);
        }
      }
    }
  }

  const Pass pass_;
  const Program reader_;
  /// The layer's input, if its weight gradient is made too.
  const std::optional<Program> x_;
  const ValueId weights_;
  const Index group_in_, group_out_, panel_, stride_, group_panels_, panels_;
  const Tiling tiling_;
  const Dims places_;
  std::vector<Dims> depth_offsets_;
  Index depth_ = 0;
  Dims sum_rows_;
};

/// Rows are taps and input channels, columns are output channels, and the depth runs over pixels.
class DirectWeightGrad final : public WeightGradKernel {
 public:
  DirectWeightGrad(const Job& job, const Pass& pass)
      : WeightGradKernel(job, pass, std::max<Index>(most_rows(pass) / pass.taps, 1), most_columns(pass)),
        panel_(even_piece(out_slice_, simd_.panel, simd_.lanes)),
        stride_(round_up(panel_, simd_.lanes)),
        tiling_(pass,
                cached_positions(pass, x_.traffic() * in_slice_ / pass.in_channels,
                                 dy_.traffic() * out_slice_ / pass.out_channels, 128 * simd_.panel / stride_),
                in_slice_, stride_, x_.is_plain()),
        sum_rows_(multiples(pass.taps * in_slice_, stride_)),
        whole_slice_(channel_offsets(tiling_.phases[0], in_slice_)),
        last_slice_(channel_offsets(tiling_.phases[0], (group_in_ - 1) % in_slice_ + 1)) {
    schedule(tiling_.block_count());
  }

 private:
  /// A slice's sums fill at most half of the second cache.
  static Index most_sums() { return system::level2_cache_bytes() / 2 / Index{sizeof(float)}; }
  static Index most_columns(const Pass& pass) {
    return std::clamp<Index>(most_sums() / (pass.taps * pass.in_channels / pass.groups), 256, 2048);
  }
  static Index most_rows(const Pass& pass) {
    return most_sums() / std::clamp<Index>(pass.out_channels / pass.groups, 64, most_columns(pass));
  }

  void run_task(const Task& task) const override {
    const Dims& rows = task.in.size() == in_slice_ ? whole_slice_ : last_slice_;
    const Index panels = ceil_div(task.out.size(), panel_);
    const Index panel_floats = std::ssize(rows) * stride_;
    float* const staging = task.scratch.take(tiling_.in_floats());
    float* const gradient = task.scratch.take(tiling_.out_floats());
    float* const sums = task.scratch.take(panels * panel_floats);
    Multiplier multiply(simd_);
    for (Index index = task.blocks.begin; index < task.blocks.end; ++index) {
      Tiling::Block block = tiling_.block(index, task.in, task.out);
      const float* const input = tiling_.fetch(task.x, block, staging);
      multiply.expect(Multiplier::steps(panels, std::ssize(rows), block.positions));
      if (index + 1 < task.blocks.end) {
        const Tiling::Block next = tiling_.block(index + 1, task.in, task.out);
        multiply.queue(task.x, tiling_.in_extent, next.in);
        multiply.queue(task.dy, tiling_.out_extent, next.out);
      }
      for (Index panel = 0; panel < panels; ++panel) {
        block.out.channels = piece(task.out.size(), panel_, panel).moved(task.out.begin);
        read_box(task.dy, tiling_.out_extent, block.out, gradient, tiling_.out_layout);
        multiply({input, rows.data(), tiling_.in_pixels.data(), gradient, stride_, sums + panel * panel_floats,
                  sum_rows_.data(), std::ssize(rows), block.out.channels.size(), block.positions,
                  index > task.blocks.begin});
      }
    }
    const Index out_stride = pass_.taps * group_in_;
    for (Index panel = 0; panel < panels; ++panel) {
      for (Index tap = 0; tap < pass_.taps; ++tap) {
        simd_.transpose(task.result + panel * panel_ * out_stride + tap * group_in_, out_stride,
                        sums + panel * panel_floats + tap * task.in.size() * stride_, stride_, task.in.size(),
                        piece(task.out.size(), panel_, panel).size());
      }
    }
  }

  const Index panel_, stride_;
  const Tiling tiling_;
  const Dims sum_rows_, whole_slice_, last_slice_;
};

}  // namespace

bool direct_joins_gradients(const Pass& pass) {
  // Each part sums all of the gradient, which must be small beside the pixels that it spares reading.
  const Index weights = pass.in_channels * pass.out_channels;
  const Index pixels = pass.batch * pass.rows.output * pass.columns.output;
  return pass.taps == 1 && pass.groups == 1 && pass.rows.phase_count() * pass.columns.phase_count() == 1 &&
         weights <= 64 * 1024 && 64 * weights * get_num_threads() <= pixels * (pass.in_channels + pass.out_channels);
}

KernelPointer direct_convolution(const Job& job, const Pass& pass) { return std::make_unique<DirectKernel>(job, pass); }
KernelPointer direct_weight_grad(const Job& job, const Pass& pass) {
  return std::make_unique<DirectWeightGrad>(job, pass);
}

}  // namespace hubel::cpu
