// Operations that move elements without changing them.

#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/op.h"

namespace hubel {
namespace {

// Reshaping: "alias" shares the storage, and "relayout" converts to or from channels last.

Types attribute_shape(const Call& call) { return {{call.inputs[0].dtype(), call.ints}}; }
Tensors reshape_gradient(const Backward& b) { return {reshape(b.grad, to_shape(b.dims(0)))}; }
constexpr Op relayout_op{
    .name = "relayout", .arity = {.ints = any_count}, .shape = attribute_shape, .gradient = reshape_gradient};

Tensors expand_reshape(const Call& call) {
  const Tensor& x = call.inputs[0];
  const Index elements = type_of(x).elements();
  Dims dims = call.ints;
  const auto open = std::ranges::find(dims, -1);
  if (open != dims.end()) *open = 1;
  const bool positive = std::ranges::all_of(dims, [](Index size) { return size > 0; });
  if (positive && open != dims.end()) *open = elements / element_count(dims);
  call.check(positive && element_count(dims) == elements && elements > 0, "cannot turn shape ", dims_of(x), " into ",
             call.ints);
  if (same_storage_order(dims_of(x), dims)) return {run(alias_op, {x}, to_shape(dims))};
  if (dims.size() == 4 && x.ndim() == 4) return {reshape(reshape(x, {elements}), to_shape(dims))};
  return {run(relayout_op, {x}, to_shape(dims))};
}
constexpr Op reshape_op{.name = "reshape", .arity = {.ints = any_count}, .expand = expand_reshape};

Tensors expand_detach(const Call& call) {
  const NoGrad no_grad;
  return {run(alias_op, {call.inputs[0]}, to_shape(call.dims(0)))};
}

Types permute_shape(const Call& call) {
  const Dims& dims = call.dims(0);
  Dims axes(dims.size());
  std::iota(axes.begin(), axes.end(), 0);
  call.check(std::ranges::is_permutation(axes, call.ints), call.ints, " is not an order of the axes of shape ", dims);
  for (size_t i = 0; i < axes.size(); ++i) axes[i] = dims[call.ints[i]];
  return {{call.inputs[0].dtype(), axes}};
}

Tensors permute_gradient(const Backward& b) {
  Axes inverse(b.ints.size());
  for (size_t i = 0; i < inverse.size(); ++i) inverse[b.ints[i]] = static_cast<int>(i);
  return {permute(b.grad, inverse)};
}
constexpr Op permute_op{
    .name = "permute", .arity = {.ints = any_count}, .shape = permute_shape, .gradient = permute_gradient};

// "window" reads a lattice of elements, and "embed" writes one into a filled tensor. The
// attributes of both are the result's sizes, then the lattice's starts, then its steps.

struct Lattice {
  explicit Lattice(const Dims& dims) : sizes(dims), starts(dims.size(), 0), steps(dims.size(), 1) {}
  Shape ints() const {
    Shape all;
    for (const Dims* part : {&sizes, &starts, &steps}) all.insert(all.end(), part->begin(), part->end());
    return all;
  }
  Dims sizes, starts, steps;
};

Types lattice_shape(const Call& call) {
  return {{call.inputs[0].dtype(), Dims(call.ints.begin(), call.ints.begin() + call.inputs[0].ndim())}};
}

Shape adjoint_lattice(const Backward& b) {
  Shape ints = to_shape(b.ints);
  std::ranges::copy(b.dims(0), ints.begin());
  return ints;
}

Tensors window_gradient(const Backward& b);
Tensors embed_gradient(const Backward& b);
constexpr Op window_op{
    .name = "window", .arity = {.ints = any_count}, .shape = lattice_shape, .gradient = window_gradient};
constexpr Op embed_op{
    .name = "embed", .arity = {.ints = any_count, .reals = 1}, .shape = lattice_shape, .gradient = embed_gradient};
Tensors window_gradient(const Backward& b) { return {run(embed_op, {b.grad}, adjoint_lattice(b), {0})}; }
Tensors embed_gradient(const Backward& b) { return {run(window_op, {b.grad}, adjoint_lattice(b))}; }

Tensor take(const Tensor& x, int axis, Index start, Index count, Index step = 1) {
  Lattice lattice(dims_of(x));
  lattice.sizes[axis] = count;
  lattice.starts[axis] = start;
  lattice.steps[axis] = step;
  return run(window_op, {x}, lattice.ints());
}

Tensors expand_slice(const Call& call) {
  const int axis = checked_axis("slice", call.ints[0], call.inputs[0].ndim());
  const Index size = call.dims(0)[axis];
  call.check(call.ints[3] != 0, "the step cannot be 0");
  const Index step = std::clamp(call.ints[3], -size - 1, size + 1);
  const Index lowest = step > 0 ? 0 : -1;
  const auto resolve = [&](Index at) { return std::clamp(at < 0 ? at + size : at, lowest, lowest + size); };
  const Index start = resolve(call.ints[1]);
  const Index count = -floor_div(start - resolve(call.ints[2]), step);
  call.check(count > 0, "selects nothing along axis ", axis, " of shape ", call.dims(0));
  return {take(call.inputs[0], axis, start, count, step)};
}
constexpr Op slice_op{.name = "slice", .arity = {.ints = 4}, .expand = expand_slice};

Tensors expand_select(const Call& call) {
  Dims dims = call.dims(0);
  const int axis = checked_axis("select", call.ints[0], std::ssize(dims));
  const Index index = call.ints[1];
  call.check(index >= -dims[axis] && index < dims[axis], "index ", index, " is out of range for axis ", axis,
             " of shape ", dims);
  const Tensor row = take(call.inputs[0], axis, floor_mod(index, dims[axis]), 1);
  dims.erase(dims.begin() + axis);
  return {reshape(row, to_shape(dims))};
}
constexpr Op select_op{.name = "select", .arity = {.ints = 2}, .expand = expand_select};

Tensors expand_broadcast(const Call& call) {
  const Tensor& x = call.inputs[0];
  call.check(broadcast_dims("broadcast_to", dims_of(x), call.ints) == call.ints, "cannot stretch shape ", dims_of(x),
             " to ", call.ints);
  if (x.dtype() == DType::Float32) return {run(broadcast_op, {x}, to_shape(call.ints))};
  Dims dims = dims_of(x);
  dims.insert(dims.begin(), call.ints.size() - dims.size(), 1);
  Lattice lattice(call.ints);
  for (size_t axis = 0; axis < dims.size(); ++axis) lattice.steps[axis] = dims[axis] == 1 ? 0 : 1;
  return {run(window_op, {reshape(x, to_shape(dims))}, lattice.ints())};
}
constexpr Op broadcast_to_op{.name = "broadcast_to", .arity = {.ints = any_count}, .expand = expand_broadcast};

Types cat_shape(const Call& call) {
  call.check(!call.inputs.empty(), "expected at least one tensor");
  TensorType result = type_of(call.inputs[0]);
  const int axis = checked_axis("cat", call.ints[0], std::ssize(result.dims));
  result.dims[axis] = 0;
  for (const Tensor& input : call.inputs) {
    if (input.dtype() != result.dtype) {
      fail<ErrorKind::Type>("cat", "cannot join ", to_string(result.dtype), " and ", to_string(input.dtype()));
    }
    Dims dims = dims_of(input);
    if (dims.size() == result.dims.size()) dims[axis] = result.dims[axis];
    call.check(dims == result.dims, "shapes ", call.dims(0), " and ", dims_of(input), " differ outside axis ", axis);
    result.dims[axis] += dims_of(input)[axis];
  }
  return {result};
}

Tensors cat_gradient(const Backward& b) {
  const int axis = checked_axis("cat", b.ints[0], b.grad.ndim());
  Tensors grads(b.inputs.size());
  Index start = 0;
  for (size_t i = 0; i < grads.size(); start += b.dims(i++)[axis]) {
    if (b.wanted[i]) grads[i] = take(b.grad, axis, start, b.dims(i)[axis]);
  }
  return grads;
}
constexpr Op cat_op{
    .name = "cat", .arity = {.inputs = any_count, .ints = 1}, .shape = cat_shape, .gradient = cat_gradient};

enum PadMode : std::uint8_t { Constant, Replicate, Reflect };

Tensor pad_with_edges(const Call& call, const Tensor& x, int axis, Index before, Index after) {
  const Index size = dims_of(x)[axis];
  const bool reflect = call.ints[0] == Reflect;
  call.check(!reflect || std::max(before, after) < size, "cannot reflect ", std::max(before, after),
             " elements along axis ", axis, " of shape ", call.dims(0));
  const auto border = [&](Index count, Index edge, Index first_reflected) {
    if (reflect) return take(x, axis, first_reflected, count, -1);
    Dims dims = dims_of(x);
    dims[axis] = count;
    return broadcast_to(take(x, axis, edge, 1), to_shape(dims));
  };
  Tensors parts{x};
  if (before > 0) parts.insert(parts.begin(), border(before, 0, before));
  if (after > 0) parts.push_back(border(after, size - 1, size - 2));
  return parts.size() > 1 ? cat(parts, axis) : x;
}

/// The attributes are the mode and then the amounts.
Tensors expand_pad(const Call& call) {
  const Dims& dims = call.dims(0);
  const size_t axes = call.ints.size() / 2;
  call.check(call.ints.size() % 2 == 1 && axes <= dims.size(), "expected a pair of amounts for at most each axis of ",
             dims);
  call.check(call.ints[0] >= Constant && call.ints[0] <= Reflect, "unknown mode ", call.ints[0]);
  call.check_ints(1, 2 * axes, "each amount", -(1 << 20));
  Lattice grown(dims);
  Lattice cropped(dims);
  Tensor x = call.inputs[0];
  for (size_t i = 0; i < axes; ++i) {
    const int axis = static_cast<int>(dims.size() - 1 - i);
    const Index before = call.ints[1 + 2 * i];
    const Index after = call.ints[2 + 2 * i];
    grown.starts[axis] = std::max<Index>(before, 0);
    grown.sizes[axis] += grown.starts[axis] + std::max<Index>(after, 0);
    cropped.starts[axis] = std::max<Index>(-before, 0);
    cropped.sizes[axis] += before + after;
    call.check(cropped.sizes[axis] > 0, "crops all of axis ", axis, " of shape ", dims);
    if (call.ints[0] != Constant) x = pad_with_edges(call, x, axis, before, after);
  }
  if (call.ints[0] == Constant) x = run(embed_op, {x}, grown.ints(), call.reals);
  return {cropped.sizes == grown.sizes ? x : run(window_op, {x}, cropped.ints())};
}
constexpr Op pad_op{.name = "pad", .arity = {.ints = any_count, .reals = 1}, .expand = expand_pad};

}  // namespace

const Op alias_op{
    .name = "alias", .arity = {.ints = any_count}, .shape = attribute_shape, .gradient = reshape_gradient};
constexpr Op identity_op{.name = "identity", .expand = [](const Call& call) { return call.inputs; }};
const Op detach_op{.name = "detach", .expand = expand_detach};

OpList layout_ops() {
  return {&identity_op, &reshape_op,      &detach_op, &permute_op, &slice_op,
          &select_op,   &broadcast_to_op, &cat_op,    &pad_op};
}

Tensor Tensor::detach() const { return run(detach_op, {*this}); }
Tensor Tensor::reshape(const Shape& shape) const { return hubel::reshape(*this, shape); }
Tensor reshape(const Tensor& x, const Shape& shape) { return run(reshape_op, {x}, shape); }
Tensor broadcast_to(const Tensor& x, const Shape& shape) { return run(broadcast_to_op, {x}, shape); }
Tensor select(const Tensor& x, int dim, Size index) { return run(select_op, {x}, {dim, index}); }
Tensor cat(const Tensors& tensors, int dim) { return run(cat_op, tensors, {dim}); }

Tensor flatten(const Tensor& x, int start_dim, int end_dim) {
  if (x.ndim() == 0) return reshape(x, {1});
  const int first = checked_axis("flatten", start_dim, x.ndim());
  const int last = checked_axis("flatten", end_dim, x.ndim());
  require(first <= last, "flatten", "axis ", first, " comes after axis ", last);
  Shape shape = x.shape();
  shape.erase(shape.begin() + first, shape.begin() + last);
  shape[first] = -1;
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int dim) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + checked_axis("unsqueeze", dim, x.ndim() + 1), 1);
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, int dim) {
  Shape shape = x.shape();
  const int axis = checked_axis("squeeze", dim, x.ndim());
  if (shape[axis] == 1) shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

Tensor permute(const Tensor& x, const Axes& dims) {
  Shape order;
  for (const int dim : dims) order.emplace_back(checked_axis("permute", dim, x.ndim()));
  return run(permute_op, {x}, order);
}

Tensor transpose(const Tensor& x, int dim0, int dim1) {
  Axes order(x.ndim());
  std::iota(order.begin(), order.end(), 0);
  const int first = checked_axis("transpose", dim0, x.ndim());
  const int second = checked_axis("transpose", dim1, x.ndim());
  std::swap(order[first], order[second]);
  return permute(x, order);
}

Tensor slice(const Tensor& x, int dim, std::optional<Size> start, std::optional<Size> stop, Size step) {
  const Index far = step < 0 ? -std::numeric_limits<Index>::max() : std::numeric_limits<Index>::max();
  return run(slice_op, {x}, {dim, start.value_or(-far), stop.value_or(far), step});
}

Tensor pad(const Tensor& x, const Shape& amounts, const std::string& mode, double value) {
  require(mode == "constant" || mode == "replicate" || mode == "reflect", "pad",
          "mode must be 'constant', 'replicate' or 'reflect', got '", mode, "'");
  Shape ints = amounts;
  ints.insert(ints.begin(), static_cast<int>(mode == "constant"    ? Constant
                                             : mode == "replicate" ? Replicate
                                                                   : Reflect));
  return run(pad_op, {x}, ints, {value});
}

Tensor per_channel(const Tensor& values, size_t rank) {
  Shape shape(rank, 1);
  shape[1] = -1;
  return reshape(values, shape);
}

Tensor channels_innermost(const Tensor& x) {
  const Dims& dims = dims_of(x);
  return dims.size() == 2 || dims.size() == 4 ? x : reshape(x, {dims[0], dims[1], -1, 1});
}

}  // namespace hubel
