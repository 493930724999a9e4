#include "hubel/losses.h"

#include "core/fail.h"
#include "core/tensor_impl.h"
#include "hubel/ops.h"
#include "ops/arguments.h"

namespace hubel::nn {
namespace {

void add_weights(Loss& loss, const char* name, const Tensor& weights) {
  if (weights.defined()) loss.register_buffer(name, portable(weights.to(DType::Float32)));
}

}  // namespace

Loss::Loss(Settings settings, const std::string& reduction) : Module(std::move(settings)), reduction_(reduction) {
  parse_reduction("loss", reduction);
}

Tensors Loss::forward_all(const Tensors& inputs) {
  if (inputs.size() != 2)
    fail<ErrorKind::Type>("loss", "expected one output and a target, got ", inputs.size(), " tensors");
  return {measure(inputs[0], inputs[1])};
}

Tensor Loss::batch_weight(const Tensor& target) const {
  return scalar(static_cast<double>(type_of(target).elements()));
}

CrossEntropyLoss::CrossEntropyLoss(const Tensor& weight, std::int64_t ignore_index, const std::string& reduction,
                                   double label_smoothing)
    : Loss({{"ignore_index", ignore_index}, {"reduction", reduction}, {"label_smoothing", label_smoothing}}, reduction),
      ignore_index_(ignore_index) {
  add_weights(*this, "weight", weight);
}

Tensor CrossEntropyLoss::measure(const Tensor& output, const Tensor& target) {
  return cross_entropy(output, target, find_tensor("weight"), ignore_index_, reduction(),
                       real_setting("label_smoothing"));
}

Tensor CrossEntropyLoss::batch_weight(const Tensor& target) const {
  const Tensor labels = flatten(target);
  const Tensor counts = 1 - eq(labels, static_cast<double>(ignore_index_));
  const Tensor weight = find_tensor("weight");
  if (!weight.defined()) return sum(counts);
  // The loss itself reports a label out of range.
  const Tensor classes = clamp(labels, 0, static_cast<double>(dims_of(weight)[0] - 1)).to(DType::Int64);
  return sum(counts * index_select(weight, 0, classes));
}

MSELoss::MSELoss(const std::string& reduction) : Loss({{"reduction", reduction}}, reduction) {}
Tensor MSELoss::measure(const Tensor& output, const Tensor& target) { return mse_loss(output, target, reduction()); }

L1Loss::L1Loss(const std::string& reduction) : Loss({{"reduction", reduction}}, reduction) {}
Tensor L1Loss::measure(const Tensor& output, const Tensor& target) { return l1_loss(output, target, reduction()); }

BCEWithLogitsLoss::BCEWithLogitsLoss(const Tensor& weight, const std::string& reduction, const Tensor& pos_weight)
    : Loss({{"reduction", reduction}}, reduction) {
  add_weights(*this, "weight", weight);
  add_weights(*this, "pos_weight", pos_weight);
}

Tensor BCEWithLogitsLoss::measure(const Tensor& output, const Tensor& target) {
  return binary_cross_entropy_with_logits(output, target, find_tensor("weight"), reduction(),
                                          find_tensor("pos_weight"));
}

}  // namespace hubel::nn
