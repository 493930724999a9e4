// Batch normalisation, as sums per channel and formulas per element. A plan folds both kinds
// into the kernels before and after it.

#include "ops/arguments.h"
#include "ops/op.h"

namespace hubel {
namespace {

Types two_per_channel(const Call& call) {
  Dims dims(call.dims(0).size(), 1);
  dims[1] = call.dims(0)[1];
  return {{DType::Float32, dims}, {DType::Float32, dims}};
}

/// The mean and the biased variance of x.
constexpr Op moments_op{.name = "channel_moments", .shape = two_per_channel, .reduces_channels = true};
/// From g, x and x's mean: the sums of g and of g (x - mean).
constexpr Op covariance_op{
    .name = "channel_covariance", .arity = {.inputs = 3}, .shape = two_per_channel, .reduces_channels = true};

Index values_per_channel(const Dims& dims) { return element_count(dims) / dims[1]; }

enum Normalized : std::uint8_t { Result, Mean, Variance, InverseDeviation, Scale };

/// Normalises x by the given statistics, then applies the weight and the bias.
Tensors normalize(const Call& call, const Tensor& mean, const Tensor& variance) {
  const Tensor inverse = 1 / sqrt(variance + call.reals[0]);
  const Tensor scale = call.has(1) ? inverse * call.inputs[1] : inverse;
  const Tensor shift = call.has(2) ? call.inputs[2] - mean * scale : -mean * scale;
  return {run(affine_op, {call.inputs[0], scale, shift}), mean, variance, inverse, scale};
}

Tensors expand_by_batch(const Call& call) {
  const Tensors moments = apply_all(moments_op, {call.inputs[0]});
  return normalize(call, moments[0], moments[1]);
}

Tensors by_batch_gradient(const Backward& b) {
  const Tensor& x = b.inputs[0];
  const Tensors sums = apply_all(covariance_op, {b.grad, x, b.outputs[Mean]});
  const Tensor weight_grad = sums[1] * b.outputs[InverseDeviation];
  if (!b.wanted[0]) return {{}, weight_grad, sums[0]};
  const Tensor share = b.outputs[Scale] / -values_per_channel(b.dims(0));
  const Tensor slope = share * weight_grad * b.outputs[InverseDeviation];
  const Tensor offset = share * sums[0] - slope * b.outputs[Mean];
  return {run(blend_op, {b.grad, b.outputs[Scale], x, slope, offset}), weight_grad, sums[0]};
}

constexpr Op by_batch_op{.name = "normalize_by_batch",
                         .arity = {.inputs = 3, .optional = 0b110, .reals = 1},
                         .expand = expand_by_batch,
                         .gradient = by_batch_gradient,
                         .keeps = 1 | keep_outputs};

enum Input : std::uint8_t { X, RunningMean, RunningVariance, Weight, Bias };

void check_batch_norm(const Call& call, bool training) {
  const Dims& dims = call.dims(X);
  call.check(dims.size() >= 2 && element_count(dims) > 0, "expected shape (N, C, ...) with no size 0, got ", dims);
  for (size_t input = RunningMean; input <= Bias; ++input) {
    if (!call.has(input)) continue;
    call.check(call.dims(input).size() == 1, "expected one parameter per channel, got shape ", call.dims(input));
    call.check(call.dims(input)[0] == dims[1], "expected ", call.dims(input)[0], " input channels, got ", dims[1],
               " in shape ", dims, "; shapes are (N, C, ...)");
  }
  call.check_floats();
  call.check(call.has(RunningMean) == call.has(RunningVariance) && (training || call.has(RunningMean)),
             "expected both running_mean and running_var");
  call.check(!training || values_per_channel(dims) > 1, "training needs more than one value per channel, got shape ",
             dims, "; use a larger batch, or call eval()");
  check_share(call.op->name, "momentum", call.reals[0]);
  call.check(call.reals[1] >= 0, "eps cannot be negative, got ", call.reals[1]);
}

void update_running(Tensor running, const Tensor& batch, double momentum, double correction) {
  const NoGrad no_grad;
  running.copy_(running * (1 - momentum) + reshape(batch, {-1}) * (momentum * correction));
}

/// The attributes are training, then momentum and eps.
Tensors expand_batch_norm(const Call& call) {
  const bool training = call.ints[0] != 0;
  check_batch_norm(call, training);
  const Tensor x = channels_innermost(call.inputs[X]);
  const auto shaped = [&](Input input) {
    return call.has(input) ? per_channel(call.inputs[input], x.ndim()) : Tensor();
  };
  Call inner;
  inner.inputs = {x, shaped(Weight), shaped(Bias)};
  inner.reals = {call.reals[1]};
  const Tensors parts = training ? inner.apply_alike(by_batch_op, inner.inputs)
                                 : normalize(inner, shaped(RunningMean), shaped(RunningVariance));
  if (training && call.has(RunningMean)) {
    const auto count = static_cast<double>(values_per_channel(dims_of(x)));
    update_running(call.inputs[RunningMean], parts[Mean], call.reals[0], 1);
    update_running(call.inputs[RunningVariance], parts[Variance], call.reals[0], count / (count - 1));
  }
  return {x.is(call.inputs[X]) ? parts[Result] : reshape(parts[Result], to_shape(call.dims(X)))};
}

constexpr Op batch_norm_op{.name = "batch_norm",
                           .arity = {.inputs = 5, .optional = 0b11110, .ints = 1, .reals = 2},
                           .expand = expand_batch_norm};

}  // namespace

OpList normalization_ops() { return {&batch_norm_op}; }

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, bool training, double momentum, double eps) {
  return run(batch_norm_op, {x, running_mean, running_var, weight, bias}, {training}, {momentum, eps});
}

}  // namespace hubel
