// The perceptron layer of Fuhl and Kasneci: small perceptrons slide over each channel.

#include "ops/arguments.h"
#include "ops/windows.h"

namespace hubel {
namespace {

enum : std::uint8_t { Stride = 0, Pad = 2, IntCount = 4 };

Types forward_shape(const Call& call) {
  const Dims& weight = call.dims(1);
  call.check_ints(Stride, 2, "stride", 1);
  call.check_ints(Pad, 2, "padding", 0);
  call.check(weight.size() == 3 && element_count(weight) > 0, "expected a weight of shape (units, kh, kw), got ",
             weight);
  const Index side = units_per_side("perceptron", weight[0]);
  call.check_images(0);
  call.check_shape(2, "a bias", {weight[0]});
  Dims dims = call.dims(0);
  for (int axis = 0; axis < 2; ++axis) {
    dims[2 + axis] =
        side * window_count(call, 2 + axis, weight[1 + axis], call.ints[Stride + axis], 2 * call.ints[Pad + axis]);
  }
  return {{DType::Float32, dims}};
}

Types input_grad_shape(const Call& call) {
  return {{DType::Float32, Dims(call.ints.begin() + IntCount, call.ints.end())}};
}

Types weight_grad_shape(const Call& call) {
  return {input_grad_shape(call).front(), {DType::Float32, {call.ints[IntCount]}}};
}

constexpr Op input_grad_op{
    .name = "perceptron_input_grad", .arity = {.inputs = 2, .ints = IntCount + 4}, .shape = input_grad_shape};
/// Gives the bias's gradient as well.
constexpr Op weight_grad_op{
    .name = "perceptron_weight_grad", .arity = {.inputs = 2, .ints = IntCount + 3}, .shape = weight_grad_shape};

Tensors perceptron_gradient(const Backward& b) {
  Tensors grads(2);
  if (b.wanted[1] || b.wanted[2]) grads = b.apply_alike(weight_grad_op, {b.inputs[0], b.grad}, b.dims(1));
  const Tensor input_grad =
      b.wanted[0] ? b.apply_alike(input_grad_op, {b.grad, b.inputs[1]}, b.dims(0)).front() : Tensor();
  return {input_grad, grads[0], grads[1]};
}

constexpr Op perceptron_op{.name = "perceptron",
                           .arity = {.inputs = 3, .optional = 0b100, .ints = IntCount},
                           .shape = forward_shape,
                           .gradient = perceptron_gradient,
                           .keeps = 0b11};

/// With perceptrons for each window's position: each unit's weighted sums, as more channels.
Tensor by_position(const Tensor& x, const Tensor& weight, const Tensor& bias, Pair stride, Pair padding,
                   const Dims& result) {
  const Dims& dims = dims_of(weight);
  const Index units = dims.end()[-3];
  const Index positions = result[2] * result[3];
  const Tensor taps = windows(x, {dims.end()[-2], dims.back()}, stride, padding);
  const auto of_unit = [&](const Tensor& values, Index unit) {
    const Tensor own = select(reshape(values, {dims.size() == 6 ? dims[0] : 1, positions, units, -1}), 2, unit);
    return unsqueeze(transpose(own, 1, 2), 0);
  };
  Tensors sums;
  for (Index unit = 0; unit < units; ++unit) {
    const Tensor total = sum(taps * of_unit(weight, unit), {2}, true);
    sums.push_back(bias.defined() ? total + of_unit(bias, unit) : total);
  }
  return reshape(units == 1 ? sums[0] : cat(sums, 2), {result[0], result[1] * units, result[2], result[3]});
}

Tensors expand_unshared(const Call& call) {
  const Dims& dims = call.dims(1);
  call.check(dims.size() >= 4 && dims.size() <= 6, "expected a weight with 4 to 6 axes, got shape ", dims);
  Call shared = call;
  shared.inputs = {call.inputs[0], placeholder({call.inputs[1].dtype(), Dims(dims.end() - 3, dims.end())}), {}};
  Dims result = forward_shape(shared)[0].dims;
  const Index side = units_per_side("perceptron", dims.end()[-3]);
  result = {result[0], result[1], result[2] / side, result[3] / side};
  const Dims owners(result.begin() + (dims.size() == 5 ? 2 : 1), result.end() - (dims.size() == 4 ? 2 : 0));
  call.check(std::equal(owners.begin(), owners.end(), dims.begin()), "has perceptrons for ",
             Dims(dims.begin(), dims.end() - 3), ", but an input of shape ", call.dims(0), " needs them for ", owners);
  call.check_shape(2, "a bias", Dims(dims.begin(), dims.end() - 2));
  const Pair stride(call.ints[Stride], call.ints[Stride + 1]);
  const Pair padding(call.ints[Pad], call.ints[Pad + 1]);
  const Tensor& weight = call.inputs[1];
  const Tensor sums = dims.size() > 4
                          ? by_position(call.inputs[0], weight, call.inputs[2], stride, padding, result)
                          : conv2d(call.inputs[0], reshape(weight, {-1, 1, dims[2], dims[3]}),
                                   call.has(2) ? flatten(call.inputs[2]) : Tensor(), stride, padding, 1, dims[0]);
  return {side == 1 ? sums : pixel_shuffle(sums, side)};
}
constexpr Op unshared_op{.name = "unshared_perceptron", .arity = perceptron_op.arity, .expand = expand_unshared};

}  // namespace

OpList perceptron_ops() { return {&perceptron_op, &unshared_op}; }

SlidingShape perceptron_shape(const Dims& x, const Dims& weight, const Dims& y, const Dims& ints) {
  const auto along = [&](int axis) {
    return SlidingAxis{x[2 + axis],
                       y[2 + axis],
                       weight[1 + axis],
                       ints[Stride + axis],
                       ints[Pad + axis],
                       1,
                       units_per_side("perceptron", weight[0])};
  };
  return {x[0], x[1], x[1], x[1], along(0), along(1)};
}

Tensor perceptron(const Tensor& x, const Tensor& weight, const Tensor& bias, std::optional<Pair> stride, Pair padding) {
  require(weight.ndim() >= 3 && weight.ndim() <= 6, "perceptron",
          "expected a weight of shape (..., units, kh, kw), got ", dims_of(weight));
  const Pair step = stride.value_or(Pair(weight.size(-2), weight.size(-1)));
  return run(weight.ndim() == 3 ? perceptron_op : unshared_op, {x, weight, bias},
             {step.height, step.width, padding.height, padding.width});
}

}  // namespace hubel
