// Matrix products. The primitive takes two matrices, or two equally long stacks of them; its
// attributes say whether each is transposed.

#include "ops/op.h"

namespace hubel {
namespace {

Types product_shape(const Call& call) {
  call.check_floats();
  Dims dims = call.dims(0);
  const size_t rows = dims.size() - 2;
  dims[rows] = dims[rows + call.ints[0]];
  dims[rows + 1] = call.dims(1)[rows + 1 - call.ints[1]];
  return {{DType::Float32, dims}};
}

Tensors product_gradient(const Backward& b);
constexpr Op product_op{.name = "product",
                        .arity = {.inputs = 2, .ints = 2},
                        .shape = product_shape,
                        .gradient = product_gradient,
                        .keeps = 0b11};

Tensor product(const Tensor& a, bool flip_a, const Tensor& b, bool flip_b) {
  return run(product_op, {a, b}, {flip_a, flip_b});
}

Tensors product_gradient(const Backward& b) {
  const Tensor& left = b.inputs[0];
  const Tensor& right = b.inputs[1];
  const bool flip_left = b.ints[0] != 0;
  const bool flip_right = b.ints[1] != 0;
  Tensors grads(2);
  if (b.wanted[1])
    grads[1] = flip_right ? product(b.grad, true, left, flip_left) : product(left, !flip_left, b.grad, false);
  if (b.wanted[0])
    grads[0] = flip_left ? product(right, flip_right, b.grad, true) : product(b.grad, false, right, !flip_right);
  return grads;
}

Tensor stack_of_matrices(const Tensor& x, Dims stack) {
  const Dims& dims = dims_of(x);
  stack.insert(stack.end(), dims.end() - 2, dims.end());
  return reshape(stack == dims ? x : broadcast_to(x, to_shape(stack)), {-1, dims.end()[-2], dims.back()});
}

Tensors expand_matmul(const Call& call) {
  call.check(!call.dims(0).empty() && !call.dims(1).empty(), "cannot multiply shapes ", call.dims(0), " and ",
             call.dims(1));
  const bool row = call.dims(0).size() == 1;
  const bool column = call.dims(1).size() == 1;
  const Tensor a = row ? unsqueeze(call.inputs[0], 0) : call.inputs[0];
  const Tensor b = column ? unsqueeze(call.inputs[1], 1) : call.inputs[1];
  const Dims& left = dims_of(a);
  const Dims& right = dims_of(b);
  call.check(left.back() == right.end()[-2], "cannot multiply shapes ", call.dims(0), " and ", call.dims(1), ": ",
             left.back(), " columns meet ", right.end()[-2], " rows");
  Dims dims = broadcast_dims("matmul", Dims(left.begin(), left.end() - 2), Dims(right.begin(), right.end() - 2));
  const Tensor result = right.size() == 2
                            ? product(reshape(a, {-1, left.back()}), false, b, false)
                            : product(stack_of_matrices(a, dims), false, stack_of_matrices(b, dims), false);
  if (!row) dims.push_back(left.end()[-2]);
  if (!column) dims.push_back(right.back());
  return {reshape(result, to_shape(dims))};
}
constexpr Op matmul_op{.name = "matmul", .arity = {.inputs = 2}, .expand = expand_matmul};

Tensors expand_linear(const Call& call) {
  const Dims& weight = call.dims(1);
  Dims dims = call.dims(0);
  call.check(weight.size() == 2, "expected a weight of shape (out, in), got ", weight);
  call.check(!dims.empty() && dims.back() == weight[1] && element_count(dims) > 0, "expected shape (N, ..., ",
             weight[1], ") with no size 0, got ", dims);
  call.check_shape(2, "a bias", {weight[0]});
  call.check_floats();
  const bool matrix = dims.size() == 2;
  Tensor result =
      product(matrix ? call.inputs[0] : reshape(call.inputs[0], {-1, weight[1]}), false, call.inputs[1], true);
  if (call.has(2)) result = result + call.inputs[2];
  dims.back() = weight[0];
  return {matrix ? result : reshape(result, to_shape(dims))};
}
constexpr Op linear_op{.name = "linear", .arity = {.inputs = 3, .optional = 0b100}, .expand = expand_linear};

}  // namespace

OpList matmul_ops() { return {&matmul_op, &linear_op}; }

Tensor matmul(const Tensor& a, const Tensor& b) { return run(matmul_op, {as_float(a), as_float(b)}); }
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) { return run(linear_op, {x, weight, bias}); }

}  // namespace hubel
