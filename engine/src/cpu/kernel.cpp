#include "cpu/kernel.h"

#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// A job without an anchor. Its items are rows, or pieces of very long ones.
class FormulaKernel final : public FusedKernel {
 public:
  explicit FormulaKernel(const Job& job) : FusedKernel(job), across_(ceil_div(writer_.columns(), longest_row)) {
    schedule(job, writer_.rows() * across_, writer_.rows() * writer_.columns() * writer_.cost());
  }

 private:
  static constexpr Index longest_row = 4096;

  void run_part(const Part& part) const override {
    if (across_ == 1) return part.writer.run(part.items, {0, writer_.columns()});
    for (Index item = part.items.begin; item < part.items.end; ++item) {
      part.writer.run({item / across_, item / across_ + 1}, piece(writer_.columns(), longest_row, item % across_));
    }
  }

  Index across_;
};

}  // namespace

void add_floats(const Routines& simd, float* total, const float* more, Index count) {
  simd.formula[static_cast<int>(Formula::Add)]({{{total, 0, -1}, {more, 0, -1}}, total, 0, 1, count, 0, 0});
}

void add_parts(float* total, const float* first, Index parts, Index count) {
  if (parts == 0) return;
  const Routines& simd = routines();
  parallel_ranges(count, count * (parts + 1), [&](Range range) {
    for (Index part = 0; part < parts; ++part)
      add_floats(simd, total + range.begin, first + part * count + range.begin, range.size());
  });
}

Index balanced_panel(Index columns, Index blocks) {
  const Routines& simd = routines();
  const Index widest = even_piece(columns, simd.panel, simd.lanes);
  const auto time = [&](Index width) {
    // A narrow tile loads more for each product.
    return ceil_div(blocks * ceil_div(columns, width), get_num_threads()) *
           (round_up(width, simd.lanes) + simd.lanes / 4);
  };
  Index best = widest;
  for (Index width = round_up(widest, simd.lanes) - simd.lanes; width >= 2 * simd.lanes; width -= simd.lanes) {
    if (time(width) < time(best) && blocks < get_num_threads()) best = width;
  }
  return best;
}

KernelPointer prepare_formulas(const Job& job) { return std::make_unique<FormulaKernel>(job); }

FusedKernel::FusedKernel(const Job& job) : writer_(Program::writer(job)) {}

void FusedKernel::sum_gradient(ValueId result, Index floats) {
  gradient_ = result;
  gradient_floats_ = round_up(floats, most_lanes);
}

void FusedKernel::schedule(const Job& job, Index items, Index work, Index packed_floats, Index grain) {
  const Index threads = get_num_threads();
  if (grain == 1 || items / grain % threads == 0 || items / grain >= 8 * threads) {
    // Each part has its own copy of a weight gradient, so a large one allows few.
    for (const Range part : tapered_parts(items / grain, work, gradient_floats_ > 64 << 10 ? 2 : 5))
      parts_.push_back({part.begin * grain, part.end * grain});
  } else {
    const Index parts = std::min(threads, part_count(items, work));
    for (Index part = 0; part < parts; ++part) parts_.push_back(share(items, parts, part));
  }
  tasks = std::ssize(parts_);
  sum_bytes_ = round_up(std::ssize(parts_) * writer_.sum_count() * Index{sizeof(double)}, cache_line);
  workspace_bytes = sum_bytes_ + (shared_floats_ + tasks * gradient_floats_) * Index{sizeof(float)};
  if (packed_floats == 0) return;
  const std::span weights = std::span(job.anchor->inputs).subspan(1);
  const auto is_constant = [&](ValueId value) {
    return value == no_value || job.graph->values[value].source.defined();
  };
  if (job.constant_sources && std::ranges::all_of(weights, is_constant)) {
    std::vector<void*> buffers(job.graph->values.size());
    for (const ValueId value : weights) {
      if (value != no_value) buffers[value] = const_cast<void*>(raw_data(job.graph->values[value].source));
    }
    packed_once_ = Buffer(packed_floats * Index{sizeof(float)});
    pack(buffers.data(), packed_once_.data<float>());
  } else {
    packed_floats_ = packed_floats;
    workspace_bytes += packed_floats * Index{sizeof(float)};
  }
}

void FusedKernel::run(Buffers buffers, void* workspace) const {
  const Index parts = std::ssize(parts_);
  auto* const sums = static_cast<double*>(workspace);
  auto* const shared = reinterpret_cast<float*>(static_cast<std::byte*>(workspace) + sum_bytes_);
  float* const gradients = shared + shared_floats_;
  float* packed = packed_once_.data<float>();
  if (packed_floats_ > 0) pack(buffers, packed = gradients + parts * gradient_floats_);
  if (shared_floats_ > 0) begin(buffers, packed, shared);
  parallel_for(parts, [&](Index part) {
    Scratch scratch;
    Evaluator writer(writer_, buffers, scratch, sums + part * writer_.sum_count());
    float* const gradient = gradients + part * gradient_floats_;
    std::fill_n(gradient, gradient_floats_, 0.0F);
    run_part({parts_[part], buffers, packed, scratch, writer, shared, gradient});
  });
  writer_.finish_sums(buffers, sums, parts);
  if (gradient_ == no_value) return;
  add_parts(gradients, gradients + gradient_floats_, parts - 1, gradient_floats_);
  store_gradient(buffer(buffers, gradient_), gradients);
}

}  // namespace hubel::cpu
