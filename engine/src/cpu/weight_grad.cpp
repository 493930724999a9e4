// How the weight gradients of convolutions are shared out among the threads.

#include "cpu/convolution.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// Narrows slices that are too few for the threads, if a copy of the gradient for each would be large.
Index narrowed(const Pass& pass, Index slice, Index other_slice) {
  constexpr Index most_copied_floats = 4 << 20;
  constexpr Index narrowest = 64;
  while (slice >= 2 * narrowest &&
         get_num_threads() * pass.taps * slice * std::min(slice, other_slice) > most_copied_floats)
    slice /= 2;
  return slice;
}

}  // namespace

WeightGradKernel::WeightGradKernel(const Job& job, const Pass& pass, Index in_slice, Index out_slice)
    : pass_(pass),
      x_(Program::reader(job, 0)),
      dy_(Program::reader(job, 1)),
      group_in_(pass.in_channels / pass.groups),
      group_out_(pass.out_channels / pass.groups),
      in_slice_(even_piece(group_in_, narrowed(pass, in_slice, std::min(out_slice, group_out_)),
                           in_slice >= simd_.lanes ? simd_.lanes : 1)),
      out_slice_(even_piece(group_out_, narrowed(pass, out_slice, in_slice_), simd_.lanes)),
      result_(job.anchor->outputs[0]) {}

Index WeightGradKernel::slice_count() const {
  return pass_.groups * ceil_div(group_in_, in_slice_) * ceil_div(group_out_, out_slice_);
}

void WeightGradKernel::schedule(Index blocks) {
  const Index threads = get_num_threads();
  blocks_ = blocks;
  if (threads > 1 && slice_count() < 4 * threads) {
    // More tasks even out the threads' speeds, but each ends by writing out its slice.
    constexpr double least_pixels = 32 << 10;
    const double pixels = pass_.multiplications / static_cast<double>(weight_count());
    shares_ = std::max<Index>(threads / slice_count(), 1);
    while (100 * shares_ * slice_count() < 85 * round_up(shares_ * slice_count(), threads)) ++shares_;
    while (shares_ * slice_count() < 4 * threads && pixels / static_cast<double>(shares_) > least_pixels) shares_ *= 2;
    shares_ = std::min(shares_, blocks);
  }
  tasks = shares_ * slice_count();
  workspace_bytes = (shares_ - 1) * weight_count() * Index{sizeof(float)};
}

void WeightGradKernel::run(Buffers buffers, void* workspace) const {
  float* const result = buffer(buffers, result_);
  const auto result_of = [&](Index share) {
    return share == 0 ? result : static_cast<float*>(workspace) + (share - 1) * weight_count();
  };
  const Index across = ceil_div(group_in_, in_slice_);
  const Index down = ceil_div(group_out_, out_slice_);
  parallel_for(shares_ * slice_count(), [&](Index task) {
    const Index group = task / across / down % pass_.groups;
    const Index part = task / slice_count();
    const Range in = piece(group_in_, in_slice_, task % across);
    const Range out = piece(group_out_, out_slice_, task / across % down).moved(group * group_out_);
    Scratch scratch;
    Evaluator x(x_, buffers, scratch);
    Evaluator dy(dy_, buffers, scratch);
    run_task({share(blocks_, shares_, part), in.moved(group * group_in_), out,
              result_of(part) + out.begin * pass_.taps * group_in_ + in.begin, buffers, scratch, x, dy});
  });
  add_parts(result, static_cast<float*>(workspace), shares_ - 1, weight_count());
}

}  // namespace hubel::cpu
