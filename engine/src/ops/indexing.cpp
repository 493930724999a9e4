// Operations that gather elements: by index, by pixel shuffle, and by window.

#include "ops/windows.h"

namespace hubel {
namespace {

// "take_rows" picks along the first axis, and "add_rows" sums back into as many rows as its attribute says.

Types rows_shape(const Call& call) {
  TensorType type = type_of(call.inputs[0]);
  type.dims[0] = call.ints.empty() ? call.dims(1)[0] : call.ints[0];
  return {type};
}
constexpr Op add_rows_op{.name = "add_rows", .arity = {.inputs = 2, .ints = 1}, .shape = rows_shape};
Tensors take_rows_gradient(const Backward& b) { return {run(add_rows_op, {b.grad, b.inputs[1]}, {b.dims(0)[0]}), {}}; }
constexpr Op take_rows_op{
    .name = "take_rows", .arity = {.inputs = 2}, .shape = rows_shape, .gradient = take_rows_gradient, .keeps = 0b10};

constexpr Op take_samples_op{.name = "take_samples", .arity = {.inputs = 2}, .shape = rows_shape};

Tensors expand_index_select(const Call& call) {
  const int axis = checked_axis("index_select", call.ints[0], call.inputs[0].ndim());
  call.check(call.inputs[1].ndim() == 1 && call.inputs[1].dtype() == DType::Int64,
             "expected a list of int64 indices, got ", to_string(call.inputs[1].dtype()), " in shape ", call.dims(1));
  const auto turned = [&](const Tensor& x) { return axis == 0 ? x : transpose(x, 0, axis); };
  return {turned(run(take_rows_op, {turned(call.inputs[0]), call.inputs[1]}))};
}
constexpr Op index_select_op{.name = "index_select", .arity = {.inputs = 2, .ints = 1}, .expand = expand_index_select};

template <bool spreads>
Types shuffle_shape(const Call& call) {
  call.check_ints(0, 1, "the factor", 1);
  call.check_images(0);
  const Dims& x = call.dims(0);
  const Index r = call.ints[0];
  call.check(spreads ? x[1] % (r * r) == 0 : x[2] % r == 0 && x[3] % r == 0, "a factor of ", r, " does not divide the ",
             spreads ? "channels" : "height and width", " of shape ", x, spreads ? " twice" : "");
  return {{DType::Float32,
           spreads ? Dims{x[0], x[1] / (r * r), x[2] * r, x[3] * r} : Dims{x[0], x[1] * r * r, x[2] / r, x[3] / r}}};
}
Tensors shuffle_gradient(const Backward& b) { return {pixel_unshuffle(b.grad, b.ints[0])}; }
Tensors unshuffle_gradient(const Backward& b) { return {pixel_shuffle(b.grad, b.ints[0])}; }
constexpr Op shuffle_op{
    .name = "pixel_shuffle", .arity = {.ints = 1}, .shape = shuffle_shape<true>, .gradient = shuffle_gradient};
constexpr Op unshuffle_op{
    .name = "pixel_unshuffle", .arity = {.ints = 1}, .shape = shuffle_shape<false>, .gradient = unshuffle_gradient};

// The attributes are the window and the stride; the gradient's end with the shape that it gives.

Types windows_shape(const Call& call) {
  call.check_ints(0, 2, "the window", 1);
  call.check_ints(2, 2, "stride", 1);
  call.check_images(0);
  const Index count =
      window_count(call, 2, call.ints[0], call.ints[2], 0) * window_count(call, 3, call.ints[1], call.ints[3], 0);
  return {{DType::Float32, {call.dims(0)[0], call.dims(0)[1], call.ints[0] * call.ints[1], count}}};
}
constexpr Op windows_grad_op{.name = "windows_grad", .arity = {.ints = 8}, .shape = shape_in_last_ints};
Tensors windows_gradient(const Backward& b) { return b.apply_alike(windows_grad_op, {b.grad}, b.dims(0)); }
constexpr Op windows_op{.name = "windows", .arity = {.ints = 4}, .shape = windows_shape, .gradient = windows_gradient};

}  // namespace

OpList indexing_ops() { return {&index_select_op, &shuffle_op, &unshuffle_op, &windows_op}; }

Tensor index_select(const Tensor& x, int dim, const Tensor& indices) {
  return run(index_select_op, {x, indices}, {dim});
}
Tensor take_samples(const Tensor& x, const Tensor& indices) { return run(take_samples_op, {x, indices}); }
Tensor pixel_shuffle(const Tensor& x, Size factor) { return run(shuffle_op, {x}, {factor}); }
Tensor pixel_unshuffle(const Tensor& x, Size factor) { return run(unshuffle_op, {x}, {factor}); }

Tensor windows(const Tensor& x, Pair window, std::optional<Pair> stride, Pair padding) {
  const Pair step = stride.value_or(window);
  const bool pads = padding.height != 0 || padding.width != 0;
  return run(windows_op, {pads ? pad(x, {padding.width, padding.width, padding.height, padding.height}) : x},
             {window.height, window.width, step.height, step.width});
}

Pair window_counts(Pair sides, Pair window, Pair stride, Pair padding) {
  return {windows_along(sides.height + 2 * padding.height, window.height, stride.height),
          windows_along(sides.width + 2 * padding.width, window.width, stride.width)};
}

}  // namespace hubel
