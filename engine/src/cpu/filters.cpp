// The common depthwise convolutions, in one sweep down the rows. Both gradients sweep over the output's gradient.

#include "cpu/convolution.h"
#include "cpu/prefetcher.h"

namespace hubel::cpu {
namespace {

/// A tensor's rows in rising order: where they lie, or else through a program into a ring of a few.
class RowReader {
 public:
  /// It reads `chunk` rows at once, and keeps `kept` more.
  RowReader(const Program& program, Buffers buffers, Scratch& scratch, const Extent& extent, Index chunk, Index kept)
      : evaluator(program, buffers, scratch),
        extent_(extent),
        floats_(extent.width * program.columns()),
        chunk_(chunk),
        capacity_(chunk + kept),
        ring_(program.is_plain() ? nullptr : scratch.take(capacity_ * floats_)) {}

  const float* operator[](Index row) {
    if (ring_ == nullptr) return evaluator.plain() + row * floats_;
    if (row >= end_) {
      end_ = std::min({row + chunk_, round_up(row + 1, capacity_), extent_.height});
      evaluator.run({row * extent_.width, end_ * extent_.width}, {0, evaluator.columns()},
                    ring_ + row % capacity_ * floats_, evaluator.columns());
    }
    return ring_ + row % capacity_ * floats_;
  }

  /// Queues the next rows that have been neither read nor queued.
  void queue(Prefetcher& ahead, Index last_needed, Index count) {
    const Index first = std::max(end_, last_needed + 1);
    ahead.queue(evaluator, extent_, {{0, 1}, {first, first + count}, {0, extent_.width}, {0, evaluator.columns()}});
  }

  Evaluator evaluator;

 private:
  Extent extent_;
  Index floats_, chunk_, capacity_, end_ = 0;
  float* ring_;
};

/// An item is a row of the pass's output, which for the gradients is the layer's input.
class FilterKernel final : public FusedKernel {
 public:
  FilterKernel(const Job& job, const Pass& pass, FilterTask task)
      : FusedKernel(job),
        pass_(pass),
        task_(task),
        channels_(pass.in_channels),
        padded_(round_up(channels_, simd_.lanes)),
        in_{1, pass.batch * pass.rows.input, pass.columns.input},
        out_{1, pass.batch * pass.rows.output, pass.columns.output},
        chunk_(ceil_div(Index(4096), out_.width * channels_)),
        reader_(Program::reader(job, task == FilterTask::Weights ? 1 : 0)),
        weights_(task == FilterTask::Weights ? no_value : job.anchor->inputs[1]),
        prefetches_(job.output().bytes() + job.input(0).bytes() > (job.constant_sources ? 16 : 2) << 20) {
    const Filters& filters = simd_.filters[pass.layer.columns.kernel / 2 - 1];
    const Index stride = pass.layer.columns.stride;
    filter_ = pass.backward ? filters.backward[stride - 1][static_cast<int>(task)] : filters.forward[stride - 1];
    if (task != FilterTask::Outputs) {
      const Job own = task == FilterTask::Both ? job.of_companion() : job;
      x_ = Program::reader(own, 0);
      sum_gradient(own.anchor->outputs[0], weight_floats());
    }
    schedule(job, out_.height, out_.height * out_.width * channels_ * 3, weights_ == no_value ? 0 : weight_floats());
  }

 private:
  /// The pixels whose weight gradients are added up before they join the part's sums.
  static constexpr Index summed_pixels = 1024;

  Index weight_floats() const { return pass_.taps * padded_; }
  /// The first tap's row, and the distance to the next. The gradients meet the kernel turned round.
  Index first_tap() const { return pass_.backward ? (pass_.taps - 1) * padded_ : 0; }
  Index tap_stride() const { return pass_.backward ? -padded_ : padded_; }

  void pack(Buffers buffers, float* packed) const override {
    simd_.transpose(packed, padded_, buffer(buffers, weights_), pass_.taps, channels_, pass_.taps);
  }

  void store_gradient(float* gradient, float* sums) const override {
    simd_.transpose(gradient, pass_.taps, sums, padded_, pass_.taps, channels_);
  }

  /// Sets the inputs of an output row, and gives the last one.
  Index find_inputs(Index item, RowReader& in, FilterRow& row) const {
    const SlidingAxis& axis = pass_.layer.rows;
    const Index y = item % pass_.rows.output;
    const Index first = item / pass_.rows.output * pass_.rows.input;
    const Index spread = pass_.backward ? axis.stride : 1;
    const Index top = pass_.backward ? y + axis.padding - (axis.kernel - 1) : y * axis.stride - axis.padding;
    Index last = first;
    row.rows = 0;
    for (Index k = std::max<Index>(-top, top & (spread - 1)); k < axis.kernel; k += spread) {
      const Index at = (top + k) >> (spread - 1);
      if (at >= pass_.rows.input) break;
      row.kernel_rows[row.rows] = k;
      row.in[row.rows++] = in[last = first + at];
    }
    return last;
  }

  void run_part(const Part& part) const override {
    const SlidingAxis& across = pass_.layer.columns;
    const Index width = out_.width;
    const Range all{0, channels_};
    const Index in_chunk = ceil_div(chunk_ * pass_.rows.step, pass_.rows.phase_count());
    RowReader in(reader_, part.buffers, part.scratch, in_, in_chunk, pass_.layer.rows.kernel);
    std::optional<RowReader> x;
    if (x_) x.emplace(*x_, part.buffers, part.scratch, out_, chunk_, 0);
    const bool reads_x_inline = x_ && x_->has_prologue();
    const bool writes = task_ != FilterTask::Weights;
    float* const staged = writes && !writer_.runs_inline() ? part.scratch.take(chunk_ * width * channels_) : nullptr;
    float* const recent = part.scratch.take(x ? weight_floats() : 0);
    std::fill_n(recent, x ? weight_floats() : 0, 0.0F);
    FilterRow row{.weights = writes ? part.packed + first_tap() : nullptr,
                  .gradients = x ? recent + first_tap() : nullptr,
                  .weight_stride = tap_stride(),
                  .inputs = in_.width,
                  .outputs = width,
                  .padding = pass_.backward ? across.kernel - 1 - across.padding : across.padding,
                  .channels = channels_};
    Prefetcher ahead;
    for (Index first = part.items.begin, unsummed = 0; first < part.items.end; first += chunk_) {
      const Range rows{first, std::min(first + chunk_, part.items.end)};
      for (Index item = rows.begin; item < rows.end; ++item) {
        const Index last = find_inputs(item, in, row);
        if (item == first && prefetches_) {
          const Box next{{0, 1}, rows.moved(chunk_), {0, width}, all};
          ahead.expect(chunk_ * width * padded_ / simd_.lanes);
          in.queue(ahead, last, in_chunk);
          if (x) ahead.queue(x->evaluator, out_, next);
          if (writes) ahead.queue(part.writer, out_, next);
        }
        if (x) row.other = reads_x_inline ? x->evaluator.start(item * width, 0) : Start{(*x)[item]};
        if (writes)
          row.finish = staged != nullptr ? Finish{staged + (item - first) * width * channels_}
                                         : part.writer.finish(item * width, 0);
        filter_(row, ahead.backlog);
      }
      if (staged != nullptr) part.writer.run({rows.begin * width, rows.end * width}, all, staged, channels_);
      if (writes) part.writer.run_rest({rows.begin * width, rows.end * width}, all);
      unsummed += rows.size() * width;
      if (x && (unsummed >= summed_pixels || rows.end == part.items.end)) {
        add_floats(simd_, part.gradient, recent, weight_floats());
        std::fill_n(recent, weight_floats(), 0.0F);
        unsummed = 0;
      }
    }
  }

  const Pass pass_;
  const FilterTask task_;
  const Index channels_, padded_;
  /// With all images' rows below each other.
  const Extent in_, out_;
  /// The rows that go through the programs at once.
  const Index chunk_;
  const Program reader_;
  const ValueId weights_;
  const bool prefetches_;
  std::optional<Program> x_;
  FilterRoutine filter_;
};

}  // namespace

bool is_common_filter(const SlidingShape& layer) {
  const auto fits = [](const SlidingAxis& axis) {
    return axis.kernel <= most_filter_rows && axis.stride <= std::min<Index>(axis.kernel, 2) && axis.dilation == 1;
  };
  return fits(layer.rows) && fits(layer.columns) && layer.columns.kernel % 2 == 1 && layer.columns.kernel > 1;
}

KernelPointer filter_convolution(const Job& job, const Pass& pass) {
  return std::make_unique<FilterKernel>(job, pass, job.companion != nullptr ? FilterTask::Both : FilterTask::Outputs);
}

KernelPointer filter_weight_grad(const Job& job, const SlidingShape& layer) {
  return std::make_unique<FilterKernel>(job, Pass(layer, true), FilterTask::Weights);
}

}  // namespace hubel::cpu
