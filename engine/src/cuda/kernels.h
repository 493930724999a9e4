#pragma once

// The function that prepares each of the GPU's kernels.

#include "cuda/context.h"
#include "graph/geometry.h"
#include "ops/windows.h"

namespace hubel::cuda {

/// Hands out parts of a kernel's workspace.
class Room {
 public:
  template <class T>
  struct Part {
    Index offset = 0;
    T* in(void* workspace) const { return reinterpret_cast<T*>(static_cast<std::byte*>(workspace) + offset); }
  };

  template <class T = float>
  Part<T> take(Index count) {
    const Index offset = round_up(bytes_, cache_line);
    bytes_ = offset + count * static_cast<Index>(sizeof(T));
    return {offset};
  }
  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

/// The three primitives of a layer with weights.
enum class Pass : std::uint8_t { Forward, InputGrad, WeightGrad };

/// The shapes of the forward pass's input, weight and output.
struct LayerDims {
  LayerDims(const Job& job, Pass pass)
      : x(pass == Pass::InputGrad ? job.output().dims : job.input(0).dims),
        weight(pass == Pass::WeightGrad ? job.output().dims : job.input(1).dims),
        y(pass == Pass::Forward ? job.output().dims : job.input(pass == Pass::InputGrad ? 0 : 1).dims) {}
  const Dims &x, &weight, &y;
};

/// Sums in a fixed order, as `stages` say, and multiplies by `scale`.
class Summation {
 public:
  Summation() = default;
  Summation(std::vector<ReductionStage> stages, Room& room);
  void operator()(const float* from, float* to, void* workspace, float scale = 1) const;

 private:
  std::vector<ReductionStage> stages_;
  Room::Part<float> between_;
};

KernelPointer prepare_formulas(const Job& job);
KernelPointer prepare_product(const Job& job);
KernelPointer prepare_convolution(const Job& job, Pass pass);
KernelPointer prepare_perceptron(const Job& job, Pass pass);
/// For perceptrons, and for convolutions with one filter for each channel.
KernelPointer prepare_sliding(const Job& job, const SlidingShape& shape, Pass pass, bool shares_weights);
KernelPointer prepare_sliding_weight_grad(const Job& job, const SlidingShape& shape, bool shares_weights);
KernelPointer prepare_max_pool(const Job& job);
KernelPointer prepare_max_pool_grad(const Job& job);
KernelPointer prepare_average_pool(const Job& job, bool adaptive, bool backward);
KernelPointer prepare_resize(const Job& job, bool backward);
KernelPointer prepare_windows_grad(const Job& job);
KernelPointer prepare_sum(const Job& job);
KernelPointer prepare_max(const Job& job);
KernelPointer prepare_argmax(const Job& job);
KernelPointer prepare_class_loss(const Job& job, bool backward);
KernelPointer prepare_cast(const Job& job);
KernelPointer prepare_moves(const Job& job);
KernelPointer prepare_take_rows(const Job& job, bool checks);
KernelPointer prepare_add_rows(const Job& job);
KernelPointer prepare_random_key(const Job& job);
KernelPointer prepare_noise(const Job& job);

std::unique_ptr<Queue> make_queue();
void vary(const VariedBatch& batch);

}  // namespace hubel::cuda
