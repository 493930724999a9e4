// The perceptron layer of Fuhl and Kasneci: small perceptrons slide over each channel.

#include <cmath>

#include "ops/windows.h"

namespace hubel {
namespace {

enum : std::uint8_t { Stride = 0, Pad = 2, IntCount = 4 };

Index units_per_side(Index units) { return std::llround(std::sqrt(static_cast<double>(units))); }

Types forward_shape(const Call& call) {
  const Dims& weight = call.dims(1);
  call.check_ints(Stride, 2, "stride", 1);
  call.check_ints(Pad, 2, "padding", 0);
  call.check(weight.size() == 3 && element_count(weight) > 0, "expected a weight of shape (units, kh, kw), got ",
             weight);
  const Index side = units_per_side(weight[0]);
  call.check(side * side == weight[0], "the number of units must be a square, got ", weight[0]);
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

}  // namespace

OpList perceptron_ops() { return {&perceptron_op}; }

SlidingShape perceptron_shape(const Dims& x, const Dims& weight, const Dims& y, const Dims& ints) {
  const auto along = [&](int axis) {
    return SlidingAxis{x[2 + axis],      y[2 + axis], weight[1 + axis],         ints[Stride + axis],
                       ints[Pad + axis], 1,           units_per_side(weight[0])};
  };
  return {x[0], x[1], x[1], x[1], along(0), along(1)};
}

Tensor perceptron(const Tensor& x, const Tensor& weight, const Tensor& bias, std::optional<Pair> stride, Pair padding) {
  if (!stride) stride = weight.ndim() == 3 ? Pair(weight.size(1), weight.size(2)) : Pair(1);
  return run(perceptron_op, {x, weight, bias}, {stride->height, stride->width, padding.height, padding.width});
}

}  // namespace hubel
