// Sums, means and extremes over axes. The primitives keep the reduced axes, with size 1.

#include "ops/op.h"

namespace hubel {
namespace {

template <DType dtype>
Types reduced_shape(const Call& call) {
  call.check_floats();
  return {{dtype, call.ints}};
}

Tensors sum_gradient(const Backward& b) { return {run(broadcast_op, {b.grad}, to_shape(b.dims(0)))}; }

Tensors max_gradient(const Backward& b) {
  const Tensor winners = eq(b.inputs[0], b.outputs[0]);
  return {winners * (b.grad / sum_to(winners, b.ints))};
}

constexpr Arity to_shape_in_ints{.ints = any_count};
constexpr Op reduce_sum{
    .name = "reduce_sum", .arity = to_shape_in_ints, .shape = reduced_shape<DType::Float32>, .gradient = sum_gradient};
constexpr Op reduce_max{.name = "reduce_max",
                        .arity = to_shape_in_ints,
                        .shape = reduced_shape<DType::Float32>,
                        .gradient = max_gradient,
                        .keeps = 1 | keep_outputs};
constexpr Op reduce_argmax{.name = "reduce_argmax", .arity = to_shape_in_ints, .shape = reduced_shape<DType::Int64>};

Tensor sum_into(const Tensor& x, const Dims& kept) {
  const Dims& dims = dims_of(x);
  const Index channels = inner_size(dims);
  // Each thread keeps a sum of its own for every channel, which suits no very wide tensor.
  const bool by_channel = dims.size() >= 2 && channels > 1 && channels <= 1 << 14 && inner_size(kept) == channels &&
                          element_count(kept) == channels;
  return run(by_channel ? channel_sum_op : reduce_sum, {x}, to_shape(kept));
}

Tensor mean_into(const Tensor& x, const Dims& kept) {
  const Dims& dims = dims_of(x);
  if (dims.size() == 4 && kept == Dims{dims[0], dims[1], 1, 1}) return adaptive_avg_pool2d(x, 1);
  const Tensor total = sum_into(x, kept);
  return total / (element_count(dims) / element_count(kept));
}

Tensor max_into(const Tensor& x, const Dims& kept) { return run(reduce_max, {x}, to_shape(kept)); }
Tensor argmax_into(const Tensor& x, const Dims& kept) { return run(reduce_argmax, {x}, to_shape(kept)); }

/// The attributes are keepdim and then the axes.
template <auto reduce_into>
Tensors expand_reduction(const Call& call) {
  const Dims& dims = call.dims(0);
  call.check(!call.ints.empty(), "expected keepdim and axes");
  call.check(element_count(dims) > 0, "got the empty shape ", dims);
  std::vector<bool> reduced(dims.size(), call.ints.size() == 1);
  for (size_t i = 1; i < call.ints.size(); ++i) {
    const int axis = checked_axis(call.op->name, call.ints[i], std::ssize(dims));
    call.check(!reduced[axis], "axis ", axis, " is given twice");
    reduced[axis] = true;
  }
  Dims kept;
  Shape result;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    kept.push_back(reduced[axis] ? 1 : dims[axis]);
    if (!reduced[axis] || call.ints[0] != 0) result.emplace_back(kept.back());
  }
  return {reshape(reduce_into(call.inputs[0], kept), result)};
}

constexpr Op sum_op{.name = "sum", .arity = {.ints = any_count}, .expand = expand_reduction<sum_into>};
constexpr Op mean_op{.name = "mean", .arity = {.ints = any_count}, .expand = expand_reduction<mean_into>};
constexpr Op amax_op{.name = "amax", .arity = {.ints = any_count}, .expand = expand_reduction<max_into>};
constexpr Op argmax_op{.name = "argmax", .arity = {.ints = 2}, .expand = expand_reduction<argmax_into>};

Tensor reduce(const Op& op, const Tensor& x, const Axes& axes, bool keepdim) {
  Shape ints{keepdim};
  ints.insert(ints.end(), axes.begin(), axes.end());
  return run(op, {as_float(x)}, ints);
}

template <bool logarithm>
Tensors expand_softmax(const Call& call) {
  const Axes axis{checked_axis(call.op->name, call.ints[0], call.inputs[0].ndim())};
  const Tensor shifted = call.inputs[0] - amax(call.inputs[0].detach(), axis, true);
  const Tensor powers = exp(shifted);
  const Tensor total = sum(powers, axis, true);
  return {logarithm ? shifted - log(total) : powers / total};
}
constexpr Op softmax_op{.name = "softmax", .arity = {.ints = 1}, .expand = expand_softmax<false>};
constexpr Op log_softmax_op{.name = "log_softmax", .arity = {.ints = 1}, .expand = expand_softmax<true>};

}  // namespace

const Op channel_sum_op{.name = "channel_sum",
                        .arity = to_shape_in_ints,
                        .shape = reduced_shape<DType::Float32>,
                        .gradient = sum_gradient,
                        .reduces_channels = true};

OpList reduction_ops() { return {&sum_op, &mean_op, &amax_op, &argmax_op, &softmax_op, &log_softmax_op}; }

Tensor sum_to(const Tensor& grad, const Dims& dims) {
  if (dims_of(grad) == dims) return grad;
  Dims kept = dims;
  kept.insert(kept.begin(), dims_of(grad).size() - dims.size(), 1);
  return reshape(kept == dims_of(grad) ? grad : sum_into(grad, kept), to_shape(dims));
}

Tensor sum(const Tensor& x, const Axes& dim, bool keepdim) { return reduce(sum_op, x, dim, keepdim); }
Tensor mean(const Tensor& x, const Axes& dim, bool keepdim) { return reduce(mean_op, x, dim, keepdim); }
Tensor amax(const Tensor& x, const Axes& dim, bool keepdim) { return reduce(amax_op, x, dim, keepdim); }
Tensor amin(const Tensor& x, const Axes& dim, bool keepdim) { return -amax(-x, dim, keepdim); }
Tensor argmax(const Tensor& x, int dim, bool keepdim) { return reduce(argmax_op, x, {dim}, keepdim); }
Tensor softmax(const Tensor& x, int dim) { return run(softmax_op, {x}, {dim}); }
Tensor log_softmax(const Tensor& x, int dim) { return run(log_softmax_op, {x}, {dim}); }

Tensor var(const Tensor& x, const Axes& dim, bool keepdim, int correction) {
  const Tensor squares = sum(pow(x - mean(x, dim, true), 2), dim, keepdim);
  return squares / relu(Operand(x.numel() / squares.numel() - correction).tensor);
}

}  // namespace hubel
