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

void FusedKernel::schedule(const Job& job, Index items, Index work, Index packed_floats, Index grain) {
  const Index threads = get_num_threads();
  if (grain == 1 || items / grain % threads == 0 || items / grain >= 8 * threads) {
    for (const Range part : tapered_parts(items / grain, work))
      parts_.push_back({part.begin * grain, part.end * grain});
  } else {
    const Index parts = std::min(threads, part_count(items, work));
    for (Index part = 0; part < parts; ++part) parts_.push_back(share(items, parts, part));
  }
  tasks = std::ssize(parts_);
  sum_bytes_ = round_up(std::ssize(parts_) * writer_.sum_count() * Index{sizeof(double)}, cache_line);
  workspace_bytes = sum_bytes_;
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
  auto* const sums = static_cast<double*>(workspace);
  float* packed = packed_once_.data<float>();
  if (packed_floats_ > 0) {
    packed = reinterpret_cast<float*>(static_cast<std::byte*>(workspace) + sum_bytes_);
    pack(buffers, packed);
  }
  parallel_for(std::ssize(parts_), [&](Index part) {
    Scratch scratch;
    Evaluator writer(writer_, buffers, scratch, sums + part * writer_.sum_count());
    run_part({parts_[part], buffers, packed, scratch, writer});
  });
  writer_.finish_sums(buffers, sums, std::ssize(parts_));
}

}  // namespace hubel::cpu
