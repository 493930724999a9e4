// Cross entropy with class indices, and its gradient.

#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace hubel::cuda {
namespace {

/// `lanes` neighbouring threads of a warp share each row of logits.
struct ClassLoss {
  const float *logits, *weights;
  const void* labels;
  DType label_type;
  /// Without `gradients`, `result` takes the losses.
  const float* gradients;
  float *result, *shares;
  Index rows, classes, ignore_index;
  Divisor<Index> rows_per_sample;
  float smoothing;
  int lanes;
  Fault* fault;

  template <class Combine>
  __device__ float across_lanes(float value, const Combine& combine) const {
    for (int step = 1; step < lanes; step *= 2) value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
    return value;
  }

  template <class T>
  __device__ Index checked_class(Index row) const {
    const T label = static_cast<const T*>(labels)[row];
    const Index found = class_of(label, classes, ignore_index);
    if (found != invalid_class) return found;
    // Only the first one is reported, so that the message does not depend on the threads' order.
    for (Index earlier = row - 1; earlier >= 0; --earlier) {
      if (class_of(static_cast<const T*>(labels)[earlier], classes, ignore_index) == invalid_class)
        return ignored_class;
    }
    rows_per_sample.take(row);
    report(fault, label_fault(label, classes, row));
    return ignored_class;
  }

  __device__ float weight(Index c) const { return weights != nullptr ? weights[c] : 1; }

  __device__ void operator()() const {
    const int lane = static_cast<int>(threadIdx.x) % lanes;
    const Index row = Index{blockIdx.x} * (threads / lanes) + threadIdx.x / lanes;
    // Threads past the end have no classes, and still take part in the shuffles.
    const Index count = row < rows ? classes : 0;
    const Index start = row * classes;
    float top = -INFINITY;
    for (Index c = lane; c < count; c += lanes) top = fmaxf(top, logits[start + c]);
    top = across_lanes(top, [](float a, float b) { return fmaxf(a, b); });
    float powers = 0;
    float all_weights = 0;
    float distances = 0;
    for (Index c = lane; c < count; c += lanes) {
      powers += expf(logits[start + c] - top);
      all_weights += weight(c);
      distances += weight(c) * (top - logits[start + c]);
    }
    const auto add = [](float a, float b) { return a + b; };
    powers = across_lanes(powers, add);
    all_weights = across_lanes(all_weights, add);
    distances = across_lanes(distances, add);
    if (row >= rows) return;

    const Index label = label_type == DType::Int64     ? checked_class<Index>(row)
                        : label_type == DType::Float32 ? checked_class<float>(row)
                                                       : checked_class<std::uint8_t>(row);
    const bool counts = label != ignored_class;
    const float own = counts ? (1 - smoothing) * weight(label) : 0;
    const float spread = smoothing / static_cast<float>(classes);
    if (gradients != nullptr) {
      const float scale = (own + spread * all_weights) / powers;
      for (Index c = lane; c < classes; c += lanes) {
        const float slope = expf(logits[start + c] - top) * scale - spread * weight(c) - (c == label ? own : 0);
        result[start + c] = counts ? gradients[row] * slope : 0;
      }
    } else if (lane == 0) {
      const float smoothed = smoothing != 0 ? spread * (all_weights * logf(powers) + distances) : 0;
      result[row] = counts ? own * (top - logits[start + label] + logf(powers)) + smoothed : 0;
      shares[row] = counts ? weight(label) : 0;
    }
  }
};

}  // namespace

KernelPointer prepare_class_loss(const Job& job, bool backward) {
  const TensorType& labels = job.input(1);
  const Index classes = job.input(0).dims[1];
  const auto lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(classes / 4, 1, 32))));
  KernelPointer kernel = simple_kernel([=, node = job.anchor](Buffers buffers, void*) {
    const Index rows = labels.elements();
    launch(ClassLoss{buffer(buffers, node->inputs[0]), buffer(buffers, node->inputs[2]), buffers[node->inputs[1]],
                     labels.dtype, backward ? buffer(buffers, node->inputs[3]) : nullptr,
                     buffer(buffers, node->outputs[0]), backward ? nullptr : buffer(buffers, node->outputs[1]), rows,
                     classes, node->ints[0], rows / labels.dims[0], static_cast<float>(node->reals[0]), lanes,
                     fault_record()},
           ceil_div(rows, threads / lanes));
  });
  kernel->checks_values = true;
  return kernel;
}

}  // namespace hubel::cuda
