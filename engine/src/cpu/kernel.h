#pragma once

// What the CPU's kernels are built on, and the function that prepares each.

#include <functional>
#include <memory>

#include "cpu/program.h"

namespace hubel::cpu {

/// A kernel that makes its output in items, and hands each to the job's writer.
class FusedKernel : public Kernel {
 public:
  void run(Buffers buffers, void* workspace) const final;

 protected:
  explicit FusedKernel(const Job& job);

  /// One thread's turn.
  struct Part {
    Range items;
    Buffers buffers;
    /// What `pack` made.
    const float* packed;
    Scratch& scratch;
    Evaluator& writer;
    /// What `begin` made.
    const float* shared;
    /// This part's share of a weight gradient, which starts at zero.
    float* gradient;
  };
  virtual void run_part(const Part& part) const = 0;
  /// Rearranges the weights into the order that `run_part` reads them in.
  virtual void pack(Buffers /*buffers*/, float* /*packed*/) const {}

  /// If `shared_floats_` is set before `schedule`, this runs before the parts and fills that many.
  virtual void begin(Buffers /*buffers*/, const float* /*packed*/, float* /*shared*/) const {}
  /// Before `schedule`: makes each part sum a weight gradient, in this many floats that `store_gradient` rearranges.
  void sum_gradient(ValueId result, Index floats);
  virtual void store_gradient(float* /*gradient*/, float* /*sums*/) const {}

  /// Ends a constructor. `work` is the cost of all items, roughly in floats moved. If all of the
  /// anchor's inputs but the first are constant, they are packed once, here.
  /// Each `grain` items share some preparation, so they stay on one thread where they can.
  void schedule(const Job& job, Index items, Index work, Index packed_floats = 0, Index grain = 1);

  const Routines& simd_ = routines();
  const Program writer_;
  Index shared_floats_ = 0;

 private:
  std::vector<Range> parts_;
  Index packed_floats_ = 0, gradient_floats_ = 0, sum_bytes_ = 0;
  ValueId gradient_ = no_value;
  Buffer packed_once_;
};

KernelPointer prepare_formulas(const Job& job);
KernelPointer prepare_product(const Job& job);
KernelPointer prepare_convolution(const Job& job);
KernelPointer prepare_convolution_input_grad(const Job& job);
bool joins_gradients(const Job& job, bool computes_dy);
KernelPointer prepare_convolution_weight_grad(const Job& job);
KernelPointer prepare_perceptron(const Job& job);
KernelPointer prepare_perceptron_input_grad(const Job& job);
KernelPointer prepare_perceptron_weight_grad(const Job& job);
KernelPointer prepare_pooling(const Job& job, Pooling kind, bool adaptive);
KernelPointer prepare_sum(const Job& job);
KernelPointer prepare_max(const Job& job);
KernelPointer prepare_argmax(const Job& job);
KernelPointer prepare_class_loss(const Job& job);
KernelPointer prepare_class_loss_grad(const Job& job);
KernelPointer prepare_cast(const Job& job);
KernelPointer prepare_moves(const Job& job);
KernelPointer prepare_embed(const Job& job);
KernelPointer prepare_cat(const Job& job);
KernelPointer prepare_windows_grad(const Job& job);
KernelPointer prepare_take_rows(const Job& job);
KernelPointer prepare_add_rows(const Job& job);
KernelPointer prepare_resize(const Job& job);
KernelPointer prepare_resize_grad(const Job& job);
KernelPointer prepare_random_key(const Job& job);
KernelPointer prepare_noise(const Job& job);

std::unique_ptr<Queue> make_queue();
void vary(const VariedBatch& batch);

/// The length of the longest piece when `count` is cut evenly into pieces of at most `most`, each
/// but the last a multiple of `unit`.
inline Index even_piece(Index count, Index most, Index unit = 1) {
  const Index units = ceil_div(count, unit);
  return std::min(count, unit * ceil_div(units, ceil_div(units, std::max<Index>(most / unit, 1))));
}

void add_floats(const Routines& simd, float* total, const float* more, Index count);
/// Adds to `total` each of `parts` arrays of its length, in order and on all threads.
void add_parts(float* total, const float* first, Index parts, Index count);

/// The width of a product's panels: the widest, unless narrower ones share out much better among the threads.
Index balanced_panel(Index columns, Index blocks);

}  // namespace hubel::cpu
