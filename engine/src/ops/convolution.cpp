// Convolution, its transpose, and the C-layer of Nemkov et al. The forward pass, the input gradient
// and the weight gradient are three primitives. For dynamic receptive fields each takes two more
// inputs, the templates and the choice among them.

#include "ops/arguments.h"
#include "ops/creation.h"
#include "ops/windows.h"

namespace hubel {
namespace {

/// Where the attributes lie. Each but the last is a (rows, columns) pair.
enum : std::uint8_t { Stride = 0, Before = 2, After = 4, Dilation = 6, Groups = 8, IntCount = 9 };

Index extent(const Call& call, int axis) { return (call.dims(1)[2 + axis] - 1) * call.ints[Dilation + axis] + 1; }

Types convolve_shape(const Call& call) {
  Dims dims{call.dims(0)[0], call.dims(1)[0], 0, 0};
  for (int axis = 0; axis < 2; ++axis) {
    dims[2 + axis] = window_count(call, 2 + axis, extent(call, axis), call.ints[Stride + axis],
                                  call.ints[Before + axis] + call.ints[After + axis]);
  }
  return {{DType::Float32, dims}};
}

Tensors convolve_gradient(const Backward& b);
Tensors transposed_gradient(const Backward& b);
constexpr Arity with_fields(int ints) { return {.inputs = any_count, .optional = 0b1100, .ints = ints}; }
constexpr Op convolve_op{.name = "convolve",
                         .arity = with_fields(IntCount),
                         .shape = convolve_shape,
                         .gradient = convolve_gradient,
                         .keeps = 0b1111};
/// A gradient's attributes end with the shape that it gives.
constexpr Op input_grad_op{.name = "convolve_input_grad",
                           .arity = with_fields(IntCount + 4),
                           .shape = shape_in_last_ints,
                           .gradient = transposed_gradient,
                           .keeps = 0b11};
constexpr Op weight_grad_op{
    .name = "convolve_weight_grad", .arity = with_fields(IntCount + 4), .shape = shape_in_last_ints};

Tensors convolve_gradient(const Backward& b) {
  const auto pass = [&](const Op& op, const Tensor& first, const Tensor& second, const Dims& result) {
    Tensors inputs = b.inputs;
    inputs[0] = first;
    inputs[1] = second;
    return b.apply_alike(op, inputs, result).front();
  };
  Tensors grads(2);
  // The input gradient comes last, so that it is still in the cache for the layer below.
  if (b.wanted[1]) grads[1] = pass(weight_grad_op, b.inputs[0], b.grad, b.dims(1));
  if (b.wanted[0]) grads[0] = pass(input_grad_op, b.grad, b.inputs[1], b.dims(0));
  return grads;
}

Tensors transposed_gradient(const Backward& b) {
  Call forward;
  forward.ints.assign(b.ints.begin(), b.ints.begin() + IntCount);
  Tensors grads(2);
  if (b.wanted[1]) grads[1] = forward.apply_alike(weight_grad_op, {b.grad, b.inputs[0]}, b.dims(1)).front();
  if (b.wanted[0]) grads[0] = forward.apply_alike(convolve_op, {b.grad, b.inputs[1]}).front();
  return grads;
}

void check_settings(const Call& call, const char* weight_shape) {
  const Dims& weight = call.dims(1);
  call.check_ints(Stride, 2, "stride", 1);
  call.check_ints(Before, 4, "padding", 0);
  call.check_ints(Dilation, 2, "dilation", 1);
  call.check_ints(Groups, 1, "groups", 1);
  call.check(weight.size() == 4 && element_count(weight) > 0, "expected a weight of shape ", weight_shape, ", got ",
             weight);
  call.check(weight[0] % call.ints[Groups] == 0, weight[0], " channels do not split into ", call.ints[Groups],
             " groups");
}

Tensors with_bias(const Call& call, size_t bias, const Tensor& result) {
  call.check_shape(bias, "a bias", {dims_of(result)[1]});
  return {call.has(bias) ? result + per_channel(call.inputs[bias], 4) : result};
}

Tensors expand_conv2d(const Call& call) {
  check_settings(call, "(out, in / groups, kh, kw)");
  call.check_images(0, call.dims(1)[1] * call.ints[Groups]);
  return with_bias(call, 2, call.apply_alike(convolve_op, {call.inputs[0], call.inputs[1]}).front());
}
constexpr Arity with_optional_bias{.inputs = 3, .optional = 0b100, .ints = IntCount};
constexpr Op conv2d_op{.name = "conv2d", .arity = with_optional_bias, .expand = expand_conv2d};

/// The attributes are a convolution's, with the output padding in place of the padding after.
Tensors expand_transposed(const Call& call) {
  check_settings(call, "(in, out / groups, kh, kw)");
  call.check_images(0, call.dims(1)[0]);
  Call forward = call;
  Dims dims{call.dims(0)[0], call.dims(1)[1] * call.ints[Groups], 0, 0};
  for (int axis = 0; axis < 2; ++axis) {
    const Index extra = call.ints[After + axis];
    call.check(extra < std::max(call.ints[Stride + axis], call.ints[Dilation + axis]),
               "output_padding must be less than the stride or the dilation, got ", extra);
    forward.ints[After + axis] = call.ints[Before + axis] - extra;
    dims[2 + axis] = (call.dims(0)[2 + axis] - 1) * call.ints[Stride + axis] + extent(call, axis) -
                     2 * call.ints[Before + axis] + extra;
    call.check(dims[2 + axis] > 0, "the padding leaves nothing of shape ", call.dims(0));
  }
  return with_bias(call, 2, forward.apply_alike(input_grad_op, {call.inputs[0], call.inputs[1]}, dims).front());
}
constexpr Op transposed_op{.name = "conv_transpose2d", .arity = with_optional_bias, .expand = expand_transposed};

enum CLayerInput : std::uint8_t { X, Weight, SquareWeight, Bias, Templates, Assignment };

/// The templates and the choice, as the primitives take them.
Tensors checked_fields(const Call& call, const Dims& result) {
  const Dims& weight = call.dims(Weight);
  const Dims& given = call.dims(Templates);
  const auto indices = [&](CLayerInput input) {
    if (call.inputs[input].dtype() == DType::Float32)
      fail<ErrorKind::Type>("c_layer", "expected integers as template indices, got floats");
    return call.inputs[input].to(DType::Int64);
  };
  if (given.size() != 3) {
    call.check_shape(Templates, "fields", {result[0], result[2], result[3], weight[2], weight[3]});
    call.check(!call.has(Assignment), "an assignment needs a bank of templates");
    return {indices(Templates), {}};
  }
  call.check_shape(Templates, "templates", {given[0], weight[2], weight[3]});
  call.check_shape(Assignment, "an assignment", {result[2], result[3]});
  check_field_rate(call.op->name, call.reals[0]);
  return {indices(Templates), call.has(Assignment) ? indices(Assignment) : draw_key(result[0])};
}

/// The squares are more input channels, so one convolution serves both orders.
Tensors expand_c_layer(const Call& call) {
  check_settings(call, "(out, in, kh, kw)");
  call.check(call.ints[Groups] == 1, "has no groups");
  Call linear = call;
  linear.inputs.resize(Templates);
  linear.check_images(X, call.dims(Weight)[1]);
  call.check_shape(SquareWeight, "a square_weight", call.dims(Weight));
  Tensors inputs{call.inputs[X], call.inputs[Weight]};
  if (call.has(SquareWeight))
    inputs = {cat({inputs[X], inputs[X] * inputs[X]}, 1), cat({inputs[Weight], call.inputs[SquareWeight]}, 1)};
  if (call.has(Templates)) {
    for (const Tensor& part : checked_fields(call, convolve_shape(call)[0].dims)) inputs.push_back(part);
  }
  return with_bias(call, Bias, call.apply_alike(convolve_op, inputs).front());
}
constexpr Op c_layer_op{.name = "c_layer",
                        .arity = {.inputs = 6, .optional = 0b111100, .ints = IntCount, .reals = 1},
                        .expand = expand_c_layer};

Shape attributes(Pair stride, Pair before, Pair after, Pair dilation, Size groups) {
  return {stride.height, stride.width,    before.height,  before.width, after.height,
          after.width,   dilation.height, dilation.width, groups};
}

}  // namespace

OpList convolution_ops() { return {&conv2d_op, &transposed_op, &c_layer_op}; }

Types shape_in_last_ints(const Call& call) { return {{DType::Float32, Dims(call.ints.end() - 4, call.ints.end())}}; }

Index window_count(const Call& call, int axis, Index extent, Index stride, Index total_padding) {
  const Index padded = call.dims(0)[axis] + total_padding;
  call.check(padded >= extent, "the input is too small: a window spans ", extent, axis == 2 ? " rows" : " columns",
             ", but shape ", call.dims(0), " has ", padded, " with its padding");
  return windows_along(padded, extent, stride);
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
  return run(conv2d_op, {x, weight, bias}, attributes(stride, padding.before, padding.after, dilation, groups));
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias, Pair stride, Pair padding,
                        Pair output_padding, Size groups, Pair dilation) {
  return run(transposed_op, {x, weight, bias}, attributes(stride, padding, output_padding, dilation, groups));
}

Tensor c_layer(const Tensor& x, const Tensor& weight, const Tensor& square_weight, const Tensor& bias,
               const Fields& fields, Pair stride, Pair padding) {
  return run(c_layer_op, {x, weight, square_weight, bias, fields.templates, fields.assignment},
             attributes(stride, padding, padding, 1, 1), {fields.rate});
}

}  // namespace hubel
