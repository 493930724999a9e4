#include "hubel/perceptron.h"

#include <algorithm>
#include <cmath>

#include "core/tensor_impl.h"
#include "nn/making.h"
#include "nn/perceptron_init.h"
#include "ops/windows.h"

namespace hubel::nn {
namespace {

constexpr double paper_lr_factor = 0.1;

Index side_of(Index units) { return units_per_side("PerceptronPool", units); }

void add_slow_parameter(Module& layer, const char* name, Tensor value) {
  value.set_lr_factor(paper_lr_factor);
  value.set_decay_factor(0);
  layer.register_parameter(name, value);
}

/// The axes along which perceptrons differ.
Shape owners(const Sharing& sharing, Pair window, Pair stride, Pair padding) {
  const bool by_channel = sharing.kind == "channel" || sharing.kind == "tensor";
  const bool by_position = sharing.kind == "field" || sharing.kind == "tensor";
  require(by_channel || by_position || sharing.kind == "all", "PerceptronPool",
          "sharing must be 'all', 'channel', 'field' or 'tensor', got '", sharing.kind, "'");
  require(!by_channel || sharing.channels > 0, "PerceptronPool", "sharing '", sharing.kind,
          "' needs the number of channels");
  Shape axes(by_channel ? 1 : 0, sharing.channels);
  if (!by_position) return axes;
  const Pair counts = window_counts(sharing.input_size, window, stride, padding);
  require(sharing.input_size.height > 0 && counts.height > 0 && counts.width > 0, "PerceptronPool", "sharing '",
          sharing.kind, "' needs an input_size that holds a window");
  axes.insert(axes.end(), {counts.height, counts.width});
  return axes;
}

template <class T>
const T& setting(const Module& layer, const char* name) {
  return std::get<T>(std::ranges::find(layer.settings(), name, &Settings::value_type::first)->second);
}

/// Whether the stack is one linear map: each layer reads exactly the outputs for one window.
bool is_linear(const NamedModules& layers) {
  Index side = 0;
  for (const auto& [name, layer] : layers) {
    if (dynamic_cast<const PerceptronPool*>(layer.get()) == nullptr || !layer->has_own_forward() ||
        layer->find_tensor("weight").ndim() != 3)
      return false;
    if (layer != layers.back().second && setting<std::string>(*layer, "activation") != "none") return false;
    const Dims square{side, side};
    if (side != 0 && (setting<Dims>(*layer, "window") != square || setting<Dims>(*layer, "stride") != square ||
                      setting<Dims>(*layer, "padding") != Dims{0, 0})) {
      return false;
    }
    side = side_of(setting<Index>(*layer, "units"));
  }
  return !layers.empty();
}

/// The weight and the bias of the one layer that a linear stack amounts to.
std::pair<Tensor, Tensor> compose(const NamedModules& layers) {
  const Tensor first = layers.front().second->find_tensor("weight");
  Tensor weight = flatten(first, 1);
  Tensor bias = layers.front().second->find_tensor("bias");
  for (size_t i = 1; i < layers.size(); ++i) {
    const Tensor next = flatten(layers[i].second->find_tensor("weight"), 1);
    const Tensor next_bias = layers[i].second->find_tensor("bias");
    weight = matmul(next, weight);
    bias = bias.defined() ? linear(bias, next, next_bias) : next_bias;
  }
  return {reshape(weight, {-1, first.size(1), first.size(2)}), bias};
}

}  // namespace

PerceptronPool::PerceptronPool(Pair window, std::optional<Pair> stride, Index units, Pair padding, bool bias,
                               const std::string& activation, const std::string& init, const Sharing& sharing)
    : Layer({{"window", pair_setting(window)},
             {"stride", pair_setting(stride.value_or(window))},
             {"units", units},
             {"padding", pair_setting(padding)},
             {"bias", bias},
             {"activation", activation},
             {"sharing", sharing.kind}},
            [=, activate = find_activation("PerceptronPool", activation)](Layer& layer, const Tensor& x) {
              return activate(perceptron(x, layer.find_tensor("weight"), layer.find_tensor("bias"),
                                         stride.value_or(window), padding));
            }) {
  check_window("PerceptronPool", window, stride.value_or(window), padding);
  side_of(units);
  Shape shape = owners(sharing, window, stride.value_or(window), padding);
  shape.insert(shape.end(), {units, window.height, window.width});
  add_slow_parameter(*this, "weight",
                     broadcast_to(perceptron_weights(init, units, window.height, window.width), shape));
  if (bias) add_slow_parameter(*this, "bias", zeros({shape.begin(), shape.end() - 2}));
}

PerceptronUpscale::PerceptronUpscale(Index scale, Index window, bool bias, const std::string& activation)
    : Layer({{"scale", scale}, {"window", window}, {"bias", bias}, {"activation", activation}},
            [=, activate = find_activation("PerceptronUpscale", activation)](Layer& layer, const Tensor& x) {
              require(x.ndim() == 4, "PerceptronUpscale", "expected shape (N, C, H, W), got ", dims_of(x));
              const Tensor edged = pad(x, {(window - 1) / 2, window / 2, (window - 1) / 2, window / 2}, "replicate");
              return activate(perceptron(edged, layer.find_tensor("weight"), layer.find_tensor("bias"), 1));
            }) {
  require(std::min(scale, window) >= 1 && std::max(scale, window) <= 64, "PerceptronUpscale",
          "scale and window must be from 1 to 64, got ", scale, " and ", window);
  add_slow_parameter(*this, "weight", interpolating_weights(scale, window));
  if (bias) add_slow_parameter(*this, "bias", zeros({scale * scale}));
}

MLPPool::MLPPool(const std::vector<Index>& hidden, Pair window, std::optional<Pair> stride, Pair padding, bool bias,
                 const std::string& activation, const std::string& output_activation, const std::string& init)
    : Module({{"hidden", hidden}, {"window", pair_setting(window)}}) {
  require(!hidden.empty(), "MLPPool", "expected at least one hidden layer");
  for (size_t i = 0; i <= hidden.size(); ++i) {
    const bool last = i == hidden.size();
    add_module(
        std::to_string(i),
        PerceptronPool(i == 0 ? window : Pair(side_of(hidden[i - 1])), i == 0 ? stride : std::nullopt,
                       last ? 1 : hidden[i], i == 0 ? padding : 0, bias, last ? output_activation : activation, init));
  }
  if (init == "glorot") return;
  // Signs that cancel would shrink the signal; the last layer makes up for that.
  const NoGrad no_grad;
  Tensor last = find_tensor(text(hidden.size(), ".weight"));
  last.copy_(last / maximum(sum(abs(compose(named_children()).first)), 0.125));
}

Tensor MLPPool::forward(const Tensor& x) {
  const NamedModules layers = named_children();
  if (!is_linear(layers)) {
    Tensor y = x;
    for (const auto& [name, layer] : layers) y = (*layer)(y);
    return y;
  }
  const auto pair = [&](const char* name) {
    const Dims& values = setting<Dims>(*layers.front().second, name);
    return Pair(values[0], values[1]);
  };
  const auto [weight, bias] = compose(layers);
  return find_activation("MLPPool", setting<std::string>(*layers.back().second, "activation"))(
      perceptron(x, weight, bias, pair("stride"), pair("padding")));
}

}  // namespace hubel::nn
