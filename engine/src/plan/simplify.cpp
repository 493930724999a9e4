#include "plan/simplify.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace hubel {
namespace {

/// For each value, the nodes that read it.
std::vector<std::vector<size_t>> readers_in(const Graph& graph) {
  std::vector<std::vector<size_t>> readers(graph.values.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const ValueId input : graph.nodes[i].inputs) {
      if (input != no_value) readers[input].push_back(i);
    }
  }
  return readers;
}

void bypass_identities(Graph& graph) {
  ValueIds same_as(graph.values.size());
  std::iota(same_as.begin(), same_as.end(), 0);
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) {
      if (input != no_value) input = same_as[input];
    }
    if (node.op == &alias_op && graph.dims(node.inputs[0]) == node.ints) same_as[node.outputs[0]] = node.inputs[0];
  }
}

}  // namespace

ValueIds results_of(const Graph& graph) {
  ValueIds results = graph.outputs;
  for (const auto& [target, value] : graph.updates) results.push_back(value);
  return results;
}

void split_input_gradients(Graph& graph) {
  const std::vector<std::vector<size_t>> readers = readers_in(graph);
  const ValueIds results = results_of(graph);
  std::map<size_t, const Node*> wholes;
  for (const Node& whole : graph.nodes) {
    const ValueId value = whole.outputs[0];
    if (!whole.is("convolve_input_grad") || whole.inputs.size() != 2) continue;
    const Dims& dims = graph.dims(value);
    const auto takes_channels = [&](size_t reader) {
      const Dims& ints = graph.nodes[reader].ints;
      return graph.nodes[reader].is("window") && ints[1] >= 16 &&
             ints == Dims{dims[0], ints[1], dims[2], dims[3], 0, ints[5], 0, 0, 1, 1, 1, 1};
    };
    const bool has_one_group = graph.dims(whole.inputs[1])[1] == dims[1];
    if (!has_one_group || readers[value].size() > 2 || std::ranges::count(results, value) > 0 ||
        !std::ranges::all_of(readers[value], takes_channels))
      continue;
    for (const size_t reader : readers[value]) wholes[reader] = &whole;
  }
  if (wholes.empty()) return;
  std::vector<Node> nodes;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    nodes.push_back(graph.nodes[i]);
    if (!wholes.contains(i)) continue;
    // The window moves from the result to the weights.
    Node part = *wholes[i];
    Node& window = nodes.back();
    TensorType weights = graph.values[part.inputs[1]].type;
    weights.dims[1] = part.ints.end()[-3] = window.ints[1];
    std::ranges::copy(weights.dims, window.ints.begin());
    window.inputs = {std::exchange(part.inputs[1], static_cast<ValueId>(graph.values.size()))};
    part.outputs = std::exchange(window.outputs, {part.inputs[1]});
    graph.values.push_back({weights});
    nodes.push_back(std::move(part));
  }
  graph.nodes = std::move(nodes);
}

void remove_idle_nodes(Graph& graph) {
  bypass_identities(graph);
  std::vector<bool> needed(graph.values.size(), false);
  for (const ValueId value : results_of(graph)) needed[value] = true;
  std::vector<Node> live;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!node->op->draws && std::ranges::none_of(node->outputs, [&](ValueId value) { return needed[value]; })) continue;
    for (const ValueId input : node->inputs) {
      if (input != no_value) needed[input] = true;
    }
    live.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(live.rbegin()), std::make_move_iterator(live.rend()));
  for (size_t value = 0; value < needed.size(); ++value) {
    if (!needed[value]) graph.values[value].source = {};
  }
}

void bypass_round_trips(Graph& graph) {
  ValueIds origin(graph.values.size());
  std::iota(origin.begin(), origin.end(), 0);
  for (Node& node : graph.nodes) {
    if (node.inputs.empty() || node.inputs[0] == no_value) continue;
    const ValueId first = origin[node.inputs[0]];
    const TensorType& type = graph.values[node.inputs[0]].type;
    if (node.is("alias", "relayout", "cast") && graph.values[node.outputs[0]].type.dtype == type.dtype)
      origin[node.outputs[0]] = first;
    if (node.is("product") && graph.dims(first) == type.dims) node.inputs[0] = first;
  }
}

void absorb_flattening(Graph& graph) {
  const NoGrad no_grad;
  const std::vector<std::vector<size_t>> readers = readers_in(graph);
  for (Node& node : graph.nodes) {
    const ValueId flat = node.outputs[0];
    if (!node.is("relayout") || readers[flat].size() != 1 || std::ranges::count(graph.outputs, flat) > 0) continue;
    Node& product = graph.nodes[readers[flat][0]];
    Dims maps = graph.dims(node.inputs[0]);
    if (!product.is("product") || product.inputs[0] != flat || product.ints != Dims{0, 1} || maps.size() != 4 ||
        graph.dims(flat) != Dims{maps[0], element_count(maps) / maps[0]} ||
        !graph.values[product.inputs[1]].source.defined())
      continue;
    Value weights = graph.values[product.inputs[1]];
    maps[0] = weights.type.dims[0];
    weights.source = run(alias_op, {reshape(weights.source, to_shape(maps))}, to_shape(weights.type.dims));
    product.inputs[1] = static_cast<ValueId>(graph.values.size());
    graph.values.push_back(std::move(weights));
    node.op = &alias_op;
  }
}

void absorb_biases(Graph& graph) {
  const NoGrad no_grad;
  std::vector<const Node*> sums(graph.values.size(), nullptr);
  for (Node& node : graph.nodes) {
    if (node.op->formula == Formula::Add) sums[node.outputs[0]] = &node;
    const Node* const sum = node.op->formula == Formula::Affine ? sums[node.inputs[0]] : nullptr;
    if (sum == nullptr || graph.dims(sum->inputs[0]) != graph.dims(node.inputs[0])) continue;
    const Tensor bias = graph.values[sum->inputs[1]].source;
    const Tensor scale = graph.values[node.inputs[1]].source;
    Value shift = graph.values[node.inputs[2]];
    if (!bias.defined() || !scale.defined() || !shift.source.defined()) continue;
    shift.source = bias * scale + shift.source;
    if (shift.source.shape() != to_shape(shift.type.dims)) continue;
    node.inputs = {sum->inputs[0], node.inputs[1], static_cast<ValueId>(graph.values.size())};
    graph.values.push_back(std::move(shift));
  }
}

void fold_constants(Graph& graph) {
  const NoGrad no_grad;
  for (Node& node : graph.nodes) {
    Tensors inputs;
    Index read = 0;
    bool constant = !node.op->draws;
    for (const ValueId input : node.inputs) {
      inputs.push_back(input == no_value ? Tensor() : graph.values[input].source);
      constant = constant && (input == no_value || inputs.back().defined());
      if (input != no_value) read += graph.values[input].type.elements();
    }
    // A constant that is stretched to an image's size is cheaper to make again than to keep.
    if (!constant || graph.values[node.outputs[0]].type.elements() > read) continue;
    const Tensors outputs = apply_all(*node.op, std::move(inputs), to_shape(node.ints), node.reals);
    for (size_t i = 0; i < outputs.size(); ++i) graph.values[node.outputs[i]].source = outputs[i];
    node.op = nullptr;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace hubel
