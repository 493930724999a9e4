#pragma once

// The algorithms for sliding windows, and what they share.

#include "cpu/kernel.h"
#include "cpu/tiling.h"

namespace hubel::cpu {

/// Each takes the anchor's inputs as (input, weight), or for a weight gradient as (x, dy).
KernelPointer direct_convolution(const Job& job, const Pass& pass);
KernelPointer direct_weight_grad(const Job& job, const Pass& pass);
/// Whether an input gradient gains by making the weight gradient too.
bool direct_joins_gradients(const Pass& pass);
/// `rule` is a place in `winograd_rules`.
KernelPointer winograd_convolution(const Job& job, const Pass& pass, int rule);
/// Whether changing weights are transformed once for all tiles, which pays unless they are many and the tiles few.
bool winograd_packs_ahead(const Pass& pass, int rule);
bool winograd_joins_gradients(const Pass& pass, int rule);
KernelPointer winograd_weight_grad(const Job& job, const Pass& pass, int rule);
KernelPointer planar_convolution(const Job& job, const Pass& pass);
KernelPointer planar_weight_grad(const Job& job, const Pass& pass);
KernelPointer patch_convolution(const Job& job, const SlidingShape& layer);
KernelPointer patch_input_grad(const Job& job, const SlidingShape& layer);
KernelPointer patch_weight_grad(const Job& job, const SlidingShape& layer);
/// `shared` means one set of weights for all channels. The forward pass may have a bias as its
/// third input, and the weight gradient the bias's as its second output.
KernelPointer depthwise_convolution(const Job& job, const Pass& pass, bool shared);
KernelPointer depthwise_weight_grad(const Job& job, const Pass& pass, bool shared);

/// Faster kernels for some depthwise layers.
bool is_common_filter(const SlidingShape& layer);
KernelPointer filter_convolution(const Job& job, const Pass& pass);
KernelPointer filter_weight_grad(const Job& job, const SlidingShape& layer);

/// The tiles that Winograd's weight gradient adds to its sums at once.
constexpr Index winograd_summed_tiles = 48;

/// Copies one tap's weights as a matrix, from a group's input channels to its output channels.
void pack_tap(const Routines& simd, const Pass& pass, const float* weights, Index group, Index tap, Range in, Range out,
              float* to, Index to_stride);

/// A convolution's weight gradient. A task sums one slice of it over one share of the blocks of
/// pixels. The pixels are shared out only as far as the slices leave threads idle.
class WeightGradKernel : public Kernel {
 public:
  void run(Buffers buffers, void* workspace) const final;

 protected:
  WeightGradKernel(const Job& job, const Pass& pass, Index in_slice, Index out_slice);

  struct Task {
    Range blocks;
    /// Channels of x and of dy.
    Range in, out;
    /// Where the slice's first weight goes.
    float* result;
    Buffers buffers;
    Scratch& scratch;
    Evaluator &x, &dy;
  };
  virtual void run_task(const Task& task) const = 0;
  Index slice_count() const;
  /// Ends a constructor.
  void schedule(Index blocks);

  const Routines& simd_ = routines();
  const Pass pass_;
  const Program x_, dy_;
  /// Channels in a group, and in a slice.
  const Index group_in_, group_out_, in_slice_, out_slice_;

 private:
  Index weight_count() const { return pass_.out_channels * pass_.taps * group_in_; }

  ValueId result_;
  Index blocks_ = 0, shares_ = 1;
};

}  // namespace hubel::cpu
