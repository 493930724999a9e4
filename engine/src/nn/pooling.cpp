#include "hubel/pooling.h"

#include <cmath>
#include <numbers>

#include "nn/making.h"
#include "ops/windows.h"

namespace hubel::nn {
namespace {

struct Window {
  Window(Pair sides, std::optional<Pair> step, Pair border)
      : size(sides), stride(step.value_or(sides)), padding(border) {
    check_window("pooling", size, stride, padding);
  }

  Settings settings(Index channels = 0) const {
    Settings all{{"window", pair_setting(size)}, {"stride", pair_setting(stride)}, {"padding", pair_setting(padding)}};
    if (channels != 0) all.emplace(all.begin(), "channels", channels);
    return all;
  }

  Pair size, stride, padding;
};

/// `pool(layer, input, x)` reduces axis 2 of x, which holds each window's elements.
using Rule = Tensor (*)(Layer&, const Tensor& input, const Tensor& x);

auto over_windows(const Window& w, Rule pool) {
  return [=](Layer& layer, const Tensor& input) {
    const Tensor pooled = pool(layer, input, windows(input, w.size, w.stride, w.padding));
    const Pair counts = window_counts({input.size(2), input.size(3)}, w.size, w.stride, w.padding);
    return reshape(pooled, {input.size(0), input.size(1), counts.height, counts.width});
  };
}

Tensor total(const Tensor& x) { return sum(x, {2}, true); }
Tensor average(const Tensor& x) { return mean(x, {2}, true); }

Tensor weighted_mean(const Tensor& x, const Tensor& weights) {
  const Tensor divisor = total(weights);
  return total(x * weights) / where(divisor, divisor, 1);
}

Tensor stochastic(Layer& layer, const Tensor& /*input*/, const Tensor& values) {
  const Tensor x = relu(values);
  if (!layer.training()) return weighted_mean(x, x);
  // Of exponential clocks with the rates x, each is the first to ring with probability x / sum x.
  const Tensor speed = x.detach() / -log(rand(x.shape()));
  return weighted_mean(x, eq(speed, amax(speed, {2}, true)));
}

Tensor detail_preserving(Layer& layer, const Tensor& /*input*/, const Tensor& x) {
  const Tensor detail = pow(x - average(x), 2) + 1e-3;
  const Tensor reward = exp(log(detail / average(detail)) * (exp(layer.find_tensor("power")) / 2));
  return weighted_mean(x, exp(layer.find_tensor("alpha")) + reward);
}

auto max_and_mean(const Window& w, bool gated) {
  return [=](Layer& layer, const Tensor& x) {
    const Tensor mean = avg_pool2d(x, w.size, w.stride, w.padding, false, false);
    const Tensor share =
        sigmoid(gated ? perceptron(x, layer.find_tensor("weight"), {}, w.stride, w.padding) : layer.find_tensor("mix"));
    return mean + share * (max_pool2d(x, w.size, w.stride, w.padding) - mean);
  };
}

void add_guide(Layer& layer, Index channels, std::initializer_list<const char*> heads) {
  require_at_least("pooling", "channels", channels);
  const Index hidden = std::max<Index>(channels / 2, 1);
  layer.add_module("hidden", Linear(channels, hidden));
  for (const char* head : heads) layer.add_module(head, Linear(hidden, channels));
}

/// Gives each head's output, shaped to broadcast over windows.
auto guide(Layer& layer, const Tensor& input) {
  return [&layer, hidden = relu((*layer.get_submodule("hidden"))(mean(input, {2, 3})))](const char* head) {
    return reshape((*layer.get_submodule(head))(hidden), {hidden.size(0), -1, 1, 1});
  };
}

Tensor guided(Layer& layer, const Tensor& input, const Tensor& x) {
  const Tensor sharpness = sigmoid(guide(layer, input)("sharpness"));
  return weighted_mean(x, exp(sharpness * (x - amax(x.detach(), {2}, true))));
}

template <bool half>
Tensor gaussian(Layer& layer, const Tensor& input, const Tensor& x) {
  const auto head = guide(layer, input);
  const Tensor centre = average(x);
  // The small term keeps the gradient of a flat window finite.
  const Tensor deviation = sqrt(average(pow(x - centre, 2)) + 1e-8);
  const Tensor noise = layer.training() ? randn(centre.shape()) : scalar(half ? std::sqrt(2 / std::numbers::pi) : 0);
  if (half) return centre + softplus(head("sigma")) * abs(noise) * deviation;
  const Tensor mu = head("mu");
  return centre + softplus(mu + sigmoid(head("sigma")) * noise) * deviation;
}

}  // namespace

StochasticPool::StochasticPool(Pair window, std::optional<Pair> stride, Pair padding)
    : Layer(Window(window, stride, padding).settings(), over_windows({window, stride, padding}, stochastic)) {}

MixedPool::MixedPool(Pair window, std::optional<Pair> stride, Pair padding)
    : Layer(Window(window, stride, padding).settings(), max_and_mean({window, stride, padding}, false)) {
  register_parameter("mix", zeros({1}));
}

GatedPool::GatedPool(Pair window, std::optional<Pair> stride, Pair padding)
    : Layer(Window(window, stride, padding).settings(), max_and_mean({window, stride, padding}, true)) {
  register_parameter("weight", 0.1 * randn({1, window.height, window.width}));
}

DetailPreservingPool::DetailPreservingPool(Pair window, std::optional<Pair> stride, Pair padding)
    : Layer(Window(window, stride, padding).settings(), over_windows({window, stride, padding}, detail_preserving)) {
  register_parameter("alpha", zeros({1}));
  register_parameter("power", zeros({1}));
}

GuidedPool::GuidedPool(Index channels, Pair window, std::optional<Pair> stride, Pair padding)
    : Layer(Window(window, stride, padding).settings(channels), over_windows({window, stride, padding}, guided)) {
  add_guide(*this, channels, {"sharpness"});
}

ISPGaussPool::ISPGaussPool(Index channels, Pair window, std::optional<Pair> stride, Pair padding)
    : Layer(Window(window, stride, padding).settings(channels),
            over_windows({window, stride, padding}, gaussian<false>)) {
  add_guide(*this, channels, {"mu", "sigma"});
}

HalfGaussPool::HalfGaussPool(Index channels, Pair window, std::optional<Pair> stride, Pair padding)
    : Layer(Window(window, stride, padding).settings(channels),
            over_windows({window, stride, padding}, gaussian<true>)) {
  add_guide(*this, channels, {"sigma"});
}

}  // namespace hubel::nn
