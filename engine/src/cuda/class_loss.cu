// Cross entropy with class indices, and its gradient.

#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace hubel::cuda {
namespace {

/// 2^`lane_bits` neighbouring threads of a warp share each row of logits.
struct ClassLoss {
  const float *logits, *weights;
  const void* labels;
  DType label_type;
  /// Without `gradients`, `result` takes the losses.
  const float* gradients;
  float *result, *shares;
  Index rows, ignore_index;
  int classes;
  Divisor<Index> rows_per_sample;
  float smoothing;
  int lane_bits;
  Fault* fault;

  template <class Combine>
  __device__ float across_lanes(float value, const Combine& combine) const {
    for (int step = 1; step < 1 << lane_bits; step *= 2)
      value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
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

  /// Several loads start before the first is used.
  template <class Visit>
  __device__ void for_own_classes(int lane, int count, const float* row, const Visit& visit) const {
    constexpr int at_once = 6;
    HUBEL_DEVICE_ROLL for (int first = lane; first < count; first += at_once << lane_bits) {
      float loaded[at_once];
      HUBEL_DEVICE_UNROLL for (int k = 0; k < at_once; ++k) loaded[k] =
          row[std::min(first + (k << lane_bits), count - 1)];
      HUBEL_DEVICE_UNROLL for (int k = 0; k < at_once; ++k) {
        if (first + (k << lane_bits) < count) visit(first + (k << lane_bits), loaded[k]);
      }
    }
  }

  __device__ float weight(int c) const { return weights != nullptr ? weights[c] : 1; }

  __device__ void operator()() const {
    const int lanes = 1 << lane_bits;
    const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
    const Index row = (Index{blockIdx.x} * threads + threadIdx.x) >> lane_bits;
    // Threads past the end have no classes, and still take part in the shuffles.
    const int count = row < rows ? classes : 0;
    const float* const own_logits = logits + (row < rows ? row * classes : 0);
    const auto label = static_cast<int>(row >= rows                    ? ignored_class
                                        : label_type == DType::Int64   ? checked_class<Index>(row)
                                        : label_type == DType::Float32 ? checked_class<float>(row)
                                                                       : checked_class<std::uint8_t>(row));
    float top = -INFINITY;
    for_own_classes(lane, count, own_logits, [&](int, float logit) { top = fmaxf(top, logit); });
    top = across_lanes(top, [](float a, float b) { return fmaxf(a, b); });
    const auto add = [](float a, float b) { return a + b; };
    float powers = 0;
    for_own_classes(lane, count, own_logits, [&](int, float logit) { powers += expf(logit - top); });
    powers = across_lanes(powers, add);
    float all_weights = 0;
    float distances = 0;
    if (smoothing != 0) {
      for_own_classes(lane, count, own_logits, [&](int c, float logit) {
        all_weights += weight(c);
        distances += weight(c) * (top - logit);
      });
      all_weights = across_lanes(all_weights, add);
      distances = across_lanes(distances, add);
    }
    if (row >= rows) return;

    const bool counts = label != ignored_class;
    const float own = counts ? (1 - smoothing) * weight(label) : 0;
    const float spread = smoothing / static_cast<float>(classes);
    if (gradients != nullptr) {
      const float scale = (own + spread * all_weights) / powers;
      const float gradient = gradients[row];
      for_own_classes(lane, count, own_logits, [&](int c, float logit) {
        const float slope = expf(logit - top) * scale - spread * weight(c) - (c == label ? own : 0);
        result[row * classes + c] = counts ? gradient * slope : 0;
      });
    } else if (lane == 0) {
      const float smoothed = smoothing != 0 ? spread * (all_weights * logf(powers) + distances) : 0;
      result[row] = counts ? own * (top - own_logits[label] + logf(powers)) + smoothed : 0;
      shares[row] = counts ? weight(label) : 0;
    }
  }
};

}  // namespace

KernelPointer prepare_class_loss(const Job& job, bool backward) {
  const TensorType& labels = job.input(1);
  const Index classes = job.input(0).dims[1];
  require(classes < 1 << 30, "cuda", "a loss has 2^30 classes or more");
  const auto lane_bits =
      static_cast<int>(std::bit_width(static_cast<unsigned>(std::min<Index>((classes - 1) / 6, 31))));
  KernelPointer kernel = simple_kernel([=, node = job.anchor](Buffers buffers, void*) {
    const Index rows = labels.elements();
    launch<5>(ClassLoss{buffer(buffers, node->inputs[0]), buffer(buffers, node->inputs[2]), buffers[node->inputs[1]],
                        labels.dtype, backward ? buffer(buffers, node->inputs[3]) : nullptr,
                        buffer(buffers, node->outputs[0]), backward ? nullptr : buffer(buffers, node->outputs[1]), rows,
                        node->ints[0], static_cast<int>(classes), rows / labels.dims[0],
                        static_cast<float>(node->reals[0]), lane_bits, fault_record()},
              ceil_div(rows, threads >> lane_bits));
  });
  kernel->checks_values = true;
  return kernel;
}

}  // namespace hubel::cuda
