// Nearest and bilinear resizing, with PyTorch's coordinate rules.

#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "ops/arguments.h"
#include "ops/windows.h"

namespace hubel {
namespace {

enum Rule : std::uint8_t { Nearest, NearestExact, Bilinear, BilinearCorners };

// The attributes are the rule, the output's height and width, and a scale for each axis. One of
// those two pairs is 0.

Dims resized_dims(const Call& call) {
  call.check_images(0);
  call.check(call.ints[0] >= Nearest && call.ints[0] <= BilinearCorners, "unknown rule ", call.ints[0]);
  Dims dims = call.dims(0);
  for (int axis = 0; axis < 2; ++axis) {
    const double size = call.reals[axis] != 0 ? std::floor(static_cast<double>(dims[2 + axis]) * call.reals[axis])
                                              : static_cast<double>(call.ints[1 + axis]);
    call.check(size >= 1 && size <= 1 << 20, "cannot resize shape ", call.dims(0), " to a side of ", size);
    dims[2 + axis] = static_cast<Index>(size);
  }
  return dims;
}

Types resize_shape(const Call& call) { return {{DType::Float32, resized_dims(call)}}; }
constexpr Op resize_grad_op{.name = "resize_grad", .arity = {.ints = 7, .reals = 2}, .shape = shape_in_last_ints};
Tensors resize_gradient(const Backward& b) { return b.apply_alike(resize_grad_op, {b.grad}, b.dims(0)); }
constexpr Op resize_op{
    .name = "resize", .arity = {.ints = 3, .reals = 2}, .shape = resize_shape, .gradient = resize_gradient};

Tensors expand_interpolate(const Call& call) {
  return resized_dims(call) == call.dims(0) ? call.inputs : call.apply_alike(resize_op, call.inputs);
}
constexpr Op interpolate_op{.name = "interpolate", .arity = resize_op.arity, .expand = expand_interpolate};

}  // namespace

OpList resize_ops() { return {&interpolate_op}; }

std::vector<MixedTerm> resize_terms(const Attributes& attributes, int axis, Index input, Index output) {
  const auto rule = static_cast<Rule>(attributes.ints[0]);
  const auto inputs = static_cast<double>(input);
  const auto outputs = static_cast<double>(output);
  // PyTorch goes by the sizes, whatever the scale, where they are equal or for the nearest rule double.
  const bool by_sizes = input == output || (rule == Nearest && output == 2 * input);
  const double step = by_sizes                      ? inputs / outputs
                      : rule == BilinearCorners     ? (inputs - 1) / std::max(outputs - 1, 1.0)
                      : attributes.reals[axis] != 0 ? 1 / attributes.reals[axis]
                                                    : inputs / outputs;
  std::vector<MixedTerm> terms;
  for (Index at = 0; at < output; ++at) {
    if (rule == Nearest || rule == NearestExact) {
      // In single precision, as PyTorch does it: the rounding decides ties.
      const float place = (static_cast<float>(at) + (rule == NearestExact ? 0.5F : 0)) * static_cast<float>(step);
      terms.push_back({at, std::min(static_cast<Index>(place), input - 1), 1});
      continue;
    }
    const double shift = rule == Bilinear ? 0.5 : 0;
    const double place = std::clamp((static_cast<double>(at) + shift) * step - shift, 0.0, inputs - 1);
    const auto before = static_cast<Index>(place);
    const double beyond = place - static_cast<double>(before);
    terms.push_back({at, before, static_cast<float>(1 - beyond)});
    if (beyond > 0) terms.push_back({at, before + 1, static_cast<float>(beyond)});
  }
  return terms;
}

Tensor interpolate(const Tensor& x, std::optional<Pair> size, const std::vector<double>& scale_factor,
                   const std::string& mode, bool align_corners) {
  require(mode == "nearest" || mode == "nearest-exact" || mode == "bilinear", "interpolate",
          "mode must be 'nearest', 'nearest-exact' or 'bilinear', got '", mode, "'");
  require(!align_corners || mode == "bilinear", "interpolate", "align_corners is for the mode 'bilinear'");
  check_size_or_scales("interpolate", size.has_value(), scale_factor.size());
  const Rule rule = mode == "nearest"    ? Nearest
                    : mode != "bilinear" ? NearestExact
                    : align_corners      ? BilinearCorners
                                         : Bilinear;
  const Pair sides = size.value_or(0);
  return run(interpolate_op, {x}, {static_cast<int>(rule), sides.height, sides.width},
             size ? Reals{0, 0} : Reals{scale_factor.front(), scale_factor.back()});
}

}  // namespace hubel
