#include "hubel/perceptron.h"

#include <cmath>

#include "core/tensor_impl.h"
#include "nn/making.h"
#include "nn/perceptron_init.h"

namespace hubel::nn {
namespace {

constexpr double paper_lr_factor = 0.1;

using Activation = Tensor (*)(const Tensor&);
Activation find_activation(const std::string& name) {
  if (name == "relu") return relu;
  if (name == "sigmoid") return sigmoid;
  if (name == "tanh") return tanh;
  require(name == "none", "PerceptronPool", "activation must be 'none', 'relu', 'sigmoid' or 'tanh', got '", name, "'");
  return [](const Tensor& x) { return x; };
}

Index side_of(Index units) {
  const Index side = units > 0 ? std::llround(std::sqrt(static_cast<double>(units))) : 0;
  require(side > 0 && side <= 1024 && side * side == units, "PerceptronPool",
          "the number of units must be a square, such as 1, 4 or 16, got ", units);
  return side;
}

void add_slow_parameter(Module& layer, const char* name, Tensor value) {
  value.set_lr_factor(paper_lr_factor);
  value.set_decay_factor(0);
  layer.register_parameter(name, value);
}

template <class T>
const T& setting(const Module& layer, const char* name) {
  return std::get<T>(std::ranges::find(layer.settings(), name, &Settings::value_type::first)->second);
}

/// Whether the stack is one linear map: each layer reads exactly the outputs for one window.
bool is_linear(const NamedModules& layers) {
  Index side = 0;
  for (const auto& [name, layer] : layers) {
    if (typeid(*layer) != typeid(PerceptronPool) || !layer->has_own_forward()) return false;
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
                               const std::string& activation, const std::string& init)
    : Layer({{"window", pair_setting(window)},
             {"stride", pair_setting(stride.value_or(window))},
             {"units", units},
             {"padding", pair_setting(padding)},
             {"bias", bias},
             {"activation", activation}},
            [=, activate = find_activation(activation)](Layer& layer, const Tensor& x) {
              return activate(perceptron(x, layer.find_tensor("weight"), layer.find_tensor("bias"),
                                         stride.value_or(window), padding));
            }) {
  require_pair("PerceptronPool", "window", window);
  require_pair("PerceptronPool", "stride", stride.value_or(1));
  require_pair("PerceptronPool", "padding", padding, 0);
  side_of(units);
  add_slow_parameter(*this, "weight", perceptron_weights(init, units, window.height, window.width));
  if (bias) add_slow_parameter(*this, "bias", zeros({units}));
}

MLPPool::MLPPool(const std::vector<Index>& hidden, Pair window, bool bias, const std::string& activation,
                 const std::string& output_activation, const std::string& init)
    : Module({{"hidden", hidden}, {"window", pair_setting(window)}}) {
  require(!hidden.empty(), "MLPPool", "expected at least one hidden layer");
  for (size_t i = 0; i <= hidden.size(); ++i) {
    const bool last = i == hidden.size();
    add_module(std::to_string(i),
               PerceptronPool(i == 0 ? window : Pair(side_of(hidden[i - 1])), {}, last ? 1 : hidden[i], 0, bias,
                              last ? output_activation : activation, init));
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
  return find_activation(setting<std::string>(*layers.back().second, "activation"))(
      perceptron(x, weight, bias, pair("stride"), pair("padding")));
}

}  // namespace hubel::nn
