#include "hubel/c_layer.h"

#include <cmath>

#include "core/tensor_impl.h"
#include "nn/making.h"
#include "ops/elements.h"

namespace hubel::nn {
namespace {

/// For each (output, input) pair of maps, its link's number counted from 1, or 0 for none.
Tensor link_numbers(const Connections& connections, Index in_maps, Index out_maps) {
  if (connections.empty()) return {};
  require(std::ssize(connections) == out_maps, "CLayer", "expected connections for ", out_maps, " output maps, got ",
          connections.size());
  Dims numbers(element_count({out_maps, in_maps}));
  Index links = 0;
  for (Index out = 0; out < out_maps; ++out) {
    require(!connections[out].empty(), "CLayer", "output map ", out, " has no connection");
    for (const Index in : connections[out]) {
      require(in >= 0 && in < in_maps && numbers[out * in_maps + in] == 0, "CLayer", "output map ", out, " reads ",
              connections[out], "; expected different maps from 0 to ", in_maps - 1);
      numbers[out * in_maps + in] = ++links;
    }
  }
  return portable(tensor(numbers, {numbers.size()}));
}

/// Spreads the links' kernels over all pairs of maps.
Tensor dense_weight(const Tensor& weight, const Tensor& links, Index out_maps) {
  if (!weight.defined() || !links.defined()) return weight;
  return reshape(index_select(pad(weight, {0, 0, 0, 0, 1, 0}), 0, links),
                 {out_maps, -1, weight.size(1), weight.size(2)});
}

/// LeCun's rule: each map's sum starts with the variance of its inputs.
Tensor initial_weight(const Connections& connections, Index in_maps, Index out_maps, Pair kernel) {
  const auto draw = [&](Shape shape, Index maps) {
    shape.insert(shape.end(), {kernel.height, kernel.width});
    return symmetric_uniform(shape, std::sqrt(3.0 / static_cast<double>(Index{maps * kernel.height * kernel.width})));
  };
  if (connections.empty()) return draw({out_maps, in_maps}, in_maps);
  Tensors parts;
  for (const Dims& inputs : connections) parts.push_back(draw({inputs.size()}, std::ssize(inputs)));
  return cat(parts);
}

Settings c_layer_settings(Index in_maps, Index out_maps, Pair kernel, int order, const Fields& fields, Pair stride,
                          Pair padding, const std::string& activation) {
  Settings settings{{"in_maps", in_maps},      {"out_maps", out_maps},           {"kernel_size", pair_setting(kernel)},
                    {"order", Index{order}},   {"stride", pair_setting(stride)}, {"padding", pair_setting(padding)},
                    {"activation", activation}};
  if (fields.templates.defined() && !fields.assignment.defined()) settings.emplace_back("rate", fields.rate);
  return settings;
}

}  // namespace

Tensor random_templates(Pair kernel_size, Index count, Index radius) {
  require(radius == 1 || radius == 2, "random_templates", "radius must be 1 or 2, got ", radius);
  require(count >= 1 && count <= 1 << 16, "random_templates", "count must be from 1 to 65536, got ", count);
  const Index offsets = (2 * radius + 1) * (2 * radius + 1);
  return minimum(rand({count, kernel_size.height, kernel_size.width}) * offsets, offsets - 1).to(DType::Int64);
}

CLayer::CLayer(Index in_maps, Index out_maps, Pair kernel_size, int order, const Fields& fields,
               const Connections& connections, Pair stride, Pair padding, const std::string& activation)
    : Layer(c_layer_settings(in_maps, out_maps, kernel_size, order, fields, stride, padding, activation),
            [=, links = link_numbers(connections, in_maps, out_maps), activate = find_activation("CLayer", activation),
             draws = fields.templates.defined() && !fields.assignment.defined()](Layer& layer, const Tensor& x) {
              const Fields now{layer.find_tensor("templates"), draws ? layer.real_setting("rate") : 0,
                               layer.find_tensor("assignment")};
              return activate(c_layer(x, dense_weight(layer.find_tensor("weight"), links, out_maps),
                                      dense_weight(layer.find_tensor("square_weight"), links, out_maps),
                                      layer.find_tensor("bias"), layer.learns_statistics() ? now : Fields(), stride,
                                      padding));
            }) {
  require_at_least("CLayer", "in_maps", in_maps);
  require_at_least("CLayer", "out_maps", out_maps);
  check_window("CLayer", kernel_size, stride, padding);
  require(order == 1 || order == 2, "CLayer", "order must be 1 or 2, got ", order);
  const Tensor weight = register_parameter("weight", initial_weight(connections, in_maps, out_maps, kernel_size));
  if (order == 2) register_parameter("square_weight", zeros(weight.shape()));
  register_parameter("bias", zeros({out_maps}));
  if (!fields.templates.defined()) return;

  const Dims& bank = dims_of(fields.templates);
  require(bank.size() == 3 && bank[0] > 0 && Dims{bank[1], bank[2]} == pair_setting(kernel_size), "CLayer",
          "expected a bank of templates of shape (count, ", Index{kernel_size.height}, ", ", Index{kernel_size.width},
          "), got ", bank);
  for (const float index : fields.templates.to_vector()) {
    require(index >= 0 && index < template_shifts && index == std::floor(index), "CLayer",
            "a template holds the index ", index, "; expected 0 to ", template_shifts - 1);
  }
  check_field_rate("CLayer", fields.rate);
  register_buffer("templates", portable(fields.templates.to(DType::Int64)));
  if (fields.assignment.defined()) register_buffer("assignment", portable(fields.assignment));
}

SLayer::SLayer(Index maps, Index k)
    : Layer({{"maps", maps}, {"k", k}}, [=](Layer& layer, const Tensor& x) {
        require(x.ndim() == 4 && dims_of(x)[1] == maps, "SLayer", "expected shape (N, ", maps, ", H, W), got ",
                dims_of(x));
        const auto per_map = [&](const char* name) { return reshape(layer.find_tensor(name), {1, -1, 1, 1}); };
        return scaled_tanh(per_map("weight") * (k * k) * avg_pool2d(x, k) + per_map("bias"));
      }) {
  require_at_least("SLayer", "maps", maps);
  require(k >= 1 && k <= 1 << 20, "SLayer", "k must be from 1 to 2^20, got ", k);
  register_parameter("weight", full({maps}, 1 / static_cast<double>(k * k)));
  register_parameter("bias", zeros({maps}));
}

ScaledTanh::ScaledTanh() : Layer({}, [](Layer&, const Tensor& x) { return scaled_tanh(x); }) {}

}  // namespace hubel::nn
