// Losses. Cross entropy with class indices has kernels of its own; the rest are formulas.

#include "ops/arguments.h"
#include "ops/op.h"

namespace hubel {
namespace {

/// Every loss's first attribute is its reduction.
bool reduces_by(const Call& call, LossReduction kind) { return call.ints[0] == static_cast<Index>(kind); }

Tensor reduced(const Call& call, const Tensor& losses) {
  return reduces_by(call, LossReduction::None)  ? losses
         : reduces_by(call, LossReduction::Sum) ? sum(losses)
                                                : mean(losses);
}

Dims without_classes(Dims dims) {
  dims.erase(dims.begin() + 1);
  return dims;
}

// From logits, labels and class weights: each label's loss, and its share of the mean's divisor.
// The attributes are ignore_index and the label smoothing.
Types class_loss_shape(const Call& call) { return Types(2, {DType::Float32, without_classes(call.dims(0))}); }
Types class_loss_grad_shape(const Call& call) { return {type_of(call.inputs[0])}; }

constexpr Op class_loss_grad_op{.name = "class_loss_grad",
                                .arity = {.inputs = 4, .optional = 0b100, .ints = 1, .reals = 1},
                                .shape = class_loss_grad_shape};

Tensors class_loss_gradient(const Backward& b) {
  require(!b.wanted[1] && !b.wanted[2], "cross_entropy", "class indices and class weights have no gradient");
  return {b.apply_alike(class_loss_grad_op, {b.inputs[0], b.inputs[1], b.inputs[2], b.grad}).front(), {}, {}};
}

constexpr Op class_loss_op{.name = "class_loss",
                           .arity = {.inputs = 3, .optional = 0b100, .ints = 1, .reals = 1},
                           .shape = class_loss_shape,
                           .gradient = class_loss_gradient,
                           .keeps = 0b111};

Tensor loss_from_probabilities(const Call& call) {
  const Tensor& logits = call.inputs[0];
  const double smoothing = call.reals[0];
  Tensor target = call.inputs[1] * (1 - smoothing) + smoothing / static_cast<double>(dims_of(logits)[1]);
  if (call.has(2)) target = target * per_channel(call.inputs[2], logits.ndim());
  return reduced(call, -sum(log_softmax(logits, 1) * target, {1}));
}

Tensors expand_cross_entropy(const Call& call) {
  const Dims& dims = call.dims(0);
  call.check(dims.size() >= 2 && element_count(dims) > 0,
             "expected logits of shape (N, classes, ...) with no size 0, got ", dims);
  check_share(call.op->name, "label_smoothing", call.reals[0]);
  call.check_shape(2, "class weights", {dims[1]});
  if (call.dims(1) == dims && call.inputs[1].dtype() == DType::Float32 && dims[1] > 1)
    return {loss_from_probabilities(call)};
  call.check(call.dims(1) == without_classes(dims), "logits of shape ", dims, " need labels of shape ",
             without_classes(dims), ", got ", call.dims(1));
  const Tensor logits = channels_innermost(as_float(call.inputs[0]));
  const Tensor labels = reshape(call.inputs[1], to_shape(without_classes(dims_of(logits))));
  const Tensors parts = apply_all(class_loss_op, {logits, labels, call.has(2) ? as_float(call.inputs[2]) : Tensor()},
                                  {call.ints[1]}, call.reals);
  if (!reduces_by(call, LossReduction::Mean)) return {reduced(call, reshape(parts[0], to_shape(call.dims(1))))};
  const Tensor divisor = sum(parts[1]);
  return {sum(parts[0]) / where(divisor, divisor, 1)};
}

constexpr Op cross_entropy_op{.name = "cross_entropy",
                              .arity = {.inputs = 3, .optional = 0b100, .ints = 2, .reals = 1},
                              .expand = expand_cross_entropy};

Tensor difference(const Call& call) {
  call.check_shape(1, "a target", call.dims(0));
  return call.inputs[0] - call.inputs[1];
}

Tensors expand_mse(const Call& call) { return {reduced(call, pow(difference(call), 2))}; }
Tensors expand_l1(const Call& call) { return {reduced(call, abs(difference(call)))}; }

Tensors expand_binary(const Call& call) {
  call.check_shape(1, "a target", call.dims(0));
  const Tensor& logits = call.inputs[0];
  const Tensor& target = call.inputs[1];
  const Tensor positive = call.has(3) ? target * call.inputs[3] : target;
  Tensor losses = positive * softplus(-logits) + (1 - target) * softplus(logits);
  if (call.has(2)) losses = losses * call.inputs[2];
  call.check(dims_of(losses) == call.dims(0), "the weights stretch shape ", call.dims(0), " to ", dims_of(losses));
  return {reduced(call, losses)};
}

constexpr Op mse_op{.name = "mse_loss", .arity = {.inputs = 2, .ints = 1}, .expand = expand_mse};
constexpr Op l1_op{.name = "l1_loss", .arity = {.inputs = 2, .ints = 1}, .expand = expand_l1};
constexpr Op binary_op{.name = "binary_cross_entropy_with_logits",
                       .arity = {.inputs = 4, .optional = 0b1100, .ints = 1},
                       .expand = expand_binary};

Tensor loss(const Op& op, Tensors inputs, const std::string& reduction) {
  return run(op, std::move(inputs), {static_cast<int>(parse_reduction(op.name, reduction))});
}

}  // namespace

OpList loss_ops() { return {&cross_entropy_op, &mse_op, &l1_op, &binary_op}; }

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& weight, std::int64_t ignore_index,
                     const std::string& reduction, double label_smoothing) {
  return run(cross_entropy_op, {logits, target, weight},
             {static_cast<int>(parse_reduction("cross_entropy", reduction)), ignore_index}, {label_smoothing});
}

Tensor mse_loss(const Tensor& x, const Tensor& target, const std::string& reduction) {
  return loss(mse_op, {x, target}, reduction);
}
Tensor l1_loss(const Tensor& x, const Tensor& target, const std::string& reduction) {
  return loss(l1_op, {x, target}, reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, const Tensor& weight,
                                        const std::string& reduction, const Tensor& pos_weight) {
  return loss(binary_op, {logits, target, weight, pos_weight}, reduction);
}

}  // namespace hubel
