// Operations that make values: constants, random numbers, and dropout's mask.

#include "ops/creation.h"

#include "ops/arguments.h"
#include "ops/op.h"

namespace hubel {
namespace {

Types full_shape(const Call& call) { return {{DType::Float32, call.ints}}; }
constexpr Op full_op{.name = "full",
                     .arity = {.inputs = 0, .ints = any_count, .reals = 1},
                     .shape = full_shape,
                     .formula = Formula::Constant};

Tensors expand_size(const Call& call) { return {scalar(static_cast<double>(call.ints[0]))}; }
constexpr Op size_op{.name = "size", .arity = {.inputs = 0, .ints = 1}, .expand = expand_size};

// Drawing the key is an operation of its own, so that a plan draws in the order that eager code does.
Types key_shape(const Call& /*call*/) { return {{DType::Int64, {}}}; }
constexpr Op key_op{.name = "random_key", .arity = {.inputs = 0, .ints = 1}, .shape = key_shape, .draws = true};

Types noise_shape(const Call& call) { return {{DType::Float32, Dims(call.ints.begin() + 1, call.ints.end())}}; }
constexpr Op noise_op{.name = "noise", .arity = {.ints = any_count, .reals = 1}, .shape = noise_shape};

Tensor noise(Noise kind, const Dims& dims, double probability = 0) {
  Shape ints = to_shape(dims);
  ints.insert(ints.begin(), static_cast<int>(kind));
  return run(noise_op, {draw_key(dims.empty() ? 0 : dims[0])}, ints, {probability});
}

template <Noise kind>
Tensors expand_random(const Call& call) {
  return {noise(kind, call.ints)};
}
constexpr Op rand_op{
    .name = "rand", .arity = {.inputs = 0, .ints = any_count}, .expand = expand_random<Noise::Uniform>};
constexpr Op randn_op{
    .name = "randn", .arity = {.inputs = 0, .ints = any_count}, .expand = expand_random<Noise::Normal>};

Tensors expand_dropout(const Call& call) {
  check_share("dropout", "p", call.reals[0]);
  return {call.inputs[0] * noise(Noise::Keep, call.dims(0), call.reals[0])};
}
constexpr Op dropout_op{.name = "dropout", .arity = {.reals = 1}, .expand = expand_dropout};

}  // namespace

OpList creation_ops() { return {&full_op, &size_op, &rand_op, &randn_op, &dropout_op}; }

Tensor draw_key(Index rows) { return run(key_op, {}, {rows}); }

Operand::Operand(Size value) : tensor(run(size_op, {}, {value})) {}

Tensor full(const Shape& shape, double value) { return run(full_op, {}, shape, {value}); }
Tensor zeros(const Shape& shape) { return full(shape, 0); }
Tensor ones(const Shape& shape) { return full(shape, 1); }
Tensor rand(const Shape& shape) { return run(rand_op, {}, shape); }
Tensor randn(const Shape& shape) { return run(randn_op, {}, shape); }

Tensor dropout(const Tensor& x, double p, bool training) {
  check_share("dropout", "p", p);
  return training && p > 0 ? run(dropout_op, {x}, {}, {p}) : x;
}

}  // namespace hubel
