// Max, average and adaptive average pooling.

#include <algorithm>

#include "ops/windows.h"

namespace hubel {
namespace {

/// Where the attributes lie. The first four are (rows, columns) pairs.
enum : std::uint8_t { Kernel = 0, Stride = 2, Pad = 4, Dilation = 6, CeilMode = 8, CountPadding = 9, IntCount = 10 };

Types pool_shape(const Call& call) {
  call.check_ints(Kernel, 2, "kernel_size", 1);
  call.check_ints(Stride, 2, "stride", 1);
  call.check_ints(Pad, 2, "padding", 0);
  call.check_ints(Dilation, 2, "dilation", 1);
  call.check_images(0);
  Dims dims = call.dims(0);
  for (int axis = 0; axis < 2; ++axis) {
    const Index kernel = call.ints[Kernel + axis];
    const Index stride = call.ints[Stride + axis];
    const Index padding = call.ints[Pad + axis];
    call.check(2 * padding <= kernel, "padding ", padding, " is more than half of kernel_size ", kernel);
    const Index overhang = call.ints[CeilMode] != 0 ? stride - 1 : 0;
    const Index count =
        window_count(call, 2 + axis, (kernel - 1) * call.ints[Dilation + axis] + 1, stride, 2 * padding + overhang);
    // No window starts beyond the input.
    dims[2 + axis] = std::min(count, ceil_div(dims[2 + axis] + padding, stride));
  }
  return {{DType::Float32, dims}};
}

Types adaptive_shape(const Call& call) {
  call.check_ints(0, 2, "output_size", 1);
  call.check_images(0);
  return {{DType::Float32, {call.dims(0)[0], call.dims(0)[1], call.ints[0], call.ints[1]}}};
}

// Finding each maximum again costs less than storing its index.
constexpr Op max_grad_op{
    .name = "max_pool2d_grad", .arity = {.inputs = 2, .ints = IntCount + 4}, .shape = shape_in_last_ints};
constexpr Op average_grad_op{.name = "avg_pool2d_grad", .arity = {.ints = IntCount + 4}, .shape = shape_in_last_ints};
constexpr Op adaptive_grad_op{
    .name = "adaptive_avg_pool2d_grad", .arity = {.ints = 2 + 4}, .shape = shape_in_last_ints};

Tensors max_gradient(const Backward& b) { return b.apply_alike(max_grad_op, {b.grad, b.inputs[0]}, b.dims(0)); }

template <const Op& rule>
Tensors average_gradient(const Backward& b) {
  return b.apply_alike(rule, {b.grad}, b.dims(0));
}

constexpr Op max_op{
    .name = "max_pool2d", .arity = {.ints = IntCount}, .shape = pool_shape, .gradient = max_gradient, .keeps = 1};
constexpr Op average_op{.name = "avg_pool2d",
                        .arity = {.ints = IntCount},
                        .shape = pool_shape,
                        .gradient = average_gradient<average_grad_op>};
constexpr Op adaptive_op{.name = "adaptive_avg_pool2d",
                         .arity = {.ints = 2},
                         .shape = adaptive_shape,
                         .gradient = average_gradient<adaptive_grad_op>};

Tensor pool(const Op& op, const Tensor& x, Pair kernel, Pair stride, Pair padding, Pair dilation, bool ceil_mode,
            bool count_padding) {
  return run(op, {x},
             {kernel.height, kernel.width, stride.height, stride.width, padding.height, padding.width, dilation.height,
              dilation.width, ceil_mode, count_padding});
}

}  // namespace

OpList pooling_ops() { return {&max_op, &average_op, &adaptive_op}; }

std::vector<PoolWindow> pool_windows(const Dims& ints, int axis, Index input, Index output) {
  const Index padding = ints[Pad + axis];
  const Index step = ints[Dilation + axis];
  std::vector<PoolWindow> windows(output);
  for (Index i = 0; i < output; ++i) {
    const Index start = i * ints[Stride + axis] - padding;
    const Index skipped = start < 0 ? ceil_div(-start, step) : 0;
    const Index count = std::max<Index>(0, std::min(ints[Kernel + axis], ceil_div(input - start, step)) - skipped);
    const Index with_padding = std::min(ints[Kernel + axis], input + padding - start);
    windows[i] = {std::min(start + skipped * step, input - 1), count, step,
                  ints[CountPadding] != 0 ? with_padding : count};
  }
  return windows;
}

std::vector<PoolWindow> adaptive_windows(Index input, Index output) {
  std::vector<PoolWindow> windows(output);
  for (Index i = 0; i < output; ++i) {
    const Index first = i * input / output;
    const Index count = ceil_div((i + 1) * input, output) - first;
    windows[i] = {first, count, 1, count};
  }
  return windows;
}

Tensor max_pool2d(const Tensor& x, Pair kernel_size, std::optional<Pair> stride, Pair padding, Pair dilation,
                  bool ceil_mode) {
  return pool(max_op, x, kernel_size, stride.value_or(kernel_size), padding, dilation, ceil_mode, false);
}

Tensor avg_pool2d(const Tensor& x, Pair kernel_size, std::optional<Pair> stride, Pair padding, bool ceil_mode,
                  bool count_include_pad) {
  return pool(average_op, x, kernel_size, stride.value_or(kernel_size), padding, 1, ceil_mode, count_include_pad);
}

Tensor adaptive_avg_pool2d(const Tensor& x, Pair output_size) {
  return run(adaptive_op, {x}, {output_size.height, output_size.width});
}

}  // namespace hubel
