#include "hubel/losses.h"

#include <span>

#include "core/copy.h"
#include "core/fail.h"
#include "core/tensor_impl.h"
#include "hubel/ops.h"

namespace hubel::nn {
namespace {

void add_weights(Loss& loss, const char* name, const Tensor& weights) {
  if (weights.defined()) loss.register_buffer(name, snapshot(weights.to(DType::Float32)));
}

}  // namespace

Loss::Loss(Settings settings, const std::string& reduction) : Module(std::move(settings)), reduction_(reduction) {
  require(reduction == "mean" || reduction == "sum" || reduction == "none", "loss",
          "reduction must be 'mean', 'sum' or 'none', got '", reduction, "'");
}

Tensors Loss::forward_all(const Tensors& inputs) {
  if (inputs.size() != 2)
    fail<ErrorKind::Type>("loss", "expected one output and a target, got ", inputs.size(), " tensors");
  return {measure(inputs[0], inputs[1])};
}

double Loss::batch_weight(const Tensor& target) const { return static_cast<double>(type_of(target).elements()); }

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

double CrossEntropyLoss::batch_weight(const Tensor& target) const {
  const Tensor weight = find_tensor("weight");
  const std::vector<float> weights = weight.defined() ? weight.to_vector() : std::vector<float>();
  const Index count = type_of(target).elements();
  return with_type(target.dtype(), [&]<class T>(T) {
    double total = 0;
    for (const T label : std::span(data_of<T>(target), count)) {
      const auto value = static_cast<double>(label);
      if (value == static_cast<double>(ignore_index_)) continue;
      total += value >= 0 && value < static_cast<double>(weights.size()) ? weights[static_cast<size_t>(label)] : 1;
    }
    return total;
  });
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
