// Convolution. Its forward pass, input gradient and weight gradient are three primitives.

#include "ops/windows.h"

namespace hubel {
namespace {

/// Where the attributes lie. Each but the last is a (rows, columns) pair.
enum : std::uint8_t { Stride = 0, Before = 2, After = 4, Dilation = 6, Groups = 8, IntCount = 9 };

Types convolve_shape(const Call& call) {
  const Dims& weight = call.dims(1);
  Dims dims{call.dims(0)[0], weight[0], 0, 0};
  for (int axis = 0; axis < 2; ++axis) {
    dims[2 + axis] = window_count(call, 2 + axis, (weight[2 + axis] - 1) * call.ints[Dilation + axis] + 1,
                                  call.ints[Stride + axis], call.ints[Before + axis] + call.ints[After + axis]);
  }
  return {{DType::Float32, dims}};
}

/// A gradient's attributes end with the shape that it gives.
Types gradient_shape(const Call& call) {
  return {{DType::Float32, Dims(call.ints.begin() + IntCount, call.ints.end())}};
}
constexpr Arity gradient_arity{.inputs = 2, .ints = IntCount + 4};
constexpr Op input_grad_op{.name = "convolve_input_grad", .arity = gradient_arity, .shape = gradient_shape};
constexpr Op weight_grad_op{.name = "convolve_weight_grad", .arity = gradient_arity, .shape = gradient_shape};

Tensors convolve_gradient(const Backward& b) {
  Tensors grads(2);
  // The input gradient comes last, so that it is still in the cache for the layer below.
  if (b.wanted[1]) grads[1] = b.apply_alike(weight_grad_op, {b.inputs[0], b.grad}, b.dims(1)).front();
  if (b.wanted[0]) grads[0] = b.apply_alike(input_grad_op, {b.grad, b.inputs[1]}, b.dims(0)).front();
  return grads;
}

constexpr Op convolve_op{.name = "convolve",
                         .arity = {.inputs = 2, .ints = IntCount},
                         .shape = convolve_shape,
                         .gradient = convolve_gradient,
                         .keeps = 0b11};

Tensors expand_conv2d(const Call& call) {
  const Dims& weight = call.dims(1);
  call.check_ints(Stride, 2, "stride", 1);
  call.check_ints(Before, 4, "padding", 0);
  call.check_ints(Dilation, 2, "dilation", 1);
  call.check_ints(Groups, 1, "groups", 1);
  call.check(weight.size() == 4 && element_count(weight) > 0,
             "expected a weight of shape (out, in / groups, kh, kw), got ", weight);
  call.check(weight[0] % call.ints[Groups] == 0, weight[0], " output channels do not split into ", call.ints[Groups],
             " groups");
  call.check_images(0, weight[1] * call.ints[Groups]);
  call.check_shape(2, "a bias", {weight[0]});
  const Tensor result = call.apply_alike(convolve_op, {call.inputs[0], call.inputs[1]}).front();
  return {call.has(2) ? result + per_channel(call.inputs[2], 4) : result};
}
constexpr Op conv2d_op{
    .name = "conv2d", .arity = {.inputs = 3, .optional = 0b100, .ints = IntCount}, .expand = expand_conv2d};

}  // namespace

OpList convolution_ops() { return {&conv2d_op}; }

Index window_count(const Call& call, int axis, Index extent, Index stride, Index total_padding) {
  const Index padded = call.dims(0)[axis] + total_padding;
  call.check(padded >= extent, "the input is too small: a window spans ", extent, axis == 2 ? " rows" : " columns",
             ", but shape ", call.dims(0), " has ", padded, " with its padding");
  return (padded - extent) / stride + 1;
}

SlidingShape convolution_shape(const Dims& x, const Dims& weight, const Dims& y, const Dims& ints) {
  const auto along = [&](int axis) {
    return SlidingAxis{x[2 + axis],         y[2 + axis],         weight[2 + axis],
                       ints[Stride + axis], ints[Before + axis], ints[Dilation + axis]};
  };
  return {x[0], x[1], y[1], ints[Groups], along(0), along(1)};
}

Padding Padding::same(Pair kernel_size, Pair dilation) {
  const Pair total((kernel_size.height - 1) * dilation.height, (kernel_size.width - 1) * dilation.width);
  Padding padding(total.height / 2, total.width / 2);
  padding.after = Pair(total.height - padding.before.height, total.width - padding.before.width);
  return padding;
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, Pair stride, Padding padding, Pair dilation,
              Size groups) {
  return run(conv2d_op, {x, weight, bias},
             {stride.height, stride.width, padding.before.height, padding.before.width, padding.after.height,
              padding.after.width, dilation.height, dilation.width, groups});
}

}  // namespace hubel
