#include "plan/stages.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>

namespace hubel {
namespace {

/// A convolution reads its weights once for about this many pixels, however many more there are.
constexpr Index pixels_per_pass = 384;

/// Which of a node's integers repeats the size of the first axis, if any.
std::optional<size_t> batch_attribute(const Node& node) {
  if (node.is("alias", "relayout", "window", "embed", "broadcast", "reduce_sum", "reduce_max")) return 0;
  return node.is("convolve_input_grad") ? std::optional(node.ints.size() - 4) : std::nullopt;
}

/// Whether each sample of its result depends on that sample of its inputs alone, and on constants.
bool is_by_sample(const Graph& graph, const Node& node, Index batch) {
  const Dims& result = graph.dims(node.outputs[0]);
  if (result.size() < 2 || result[0] != batch || node.inputs.empty()) return false;
  const bool is_formula = node.op->formula != Formula::None;
  const bool joins = node.is("cat");
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == no_value) continue;
    const Dims& dims = graph.dims(node.inputs[i]);
    const bool spans_batch = !dims.empty() && dims[0] == batch && (!is_formula || dims.size() == result.size());
    const bool constant = graph.values[node.inputs[i]].source.defined();
    if (is_formula ? constant == spans_batch : i == 0 || joins ? constant || !spans_batch : !constant) return false;
  }
  if (node.is("window", "embed")) return node.ints[result.size()] == 0 && node.ints[2 * result.size()] == 1;
  if (node.is("convolve", "convolve_input_grad")) return node.inputs.size() == 2;
  return is_formula || joins || batch_attribute(node) ||
         node.is("cast", "perceptron", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "resize", "pixel_shuffle",
                 "pixel_unshuffle", "windows");
}

/// The slice that suits a node, given that of the one before it. Small maps need more samples at once.
Index suitable_slice(const Graph& graph, const Node& node, Index before) {
  const Dims& dims = graph.dims(node.outputs[0]);
  if (dims.size() != 4 || (node.op->formula != Formula::None && before > 0)) return before;
  const Index wanted = ceil_div(pixels_per_pass, dims[2] * dims[3]);
  const bool streams_weights =
      node.is("convolve", "convolve_input_grad") && graph.values[node.inputs[1]].type.bytes() > 64 << 10;
  return before == 0 || 2 * wanted <= before || (streams_weights && wanted > before) ? wanted : before;
}

void connect(const Graph& graph, std::vector<Stage>& stages) {
  std::vector<Stage*> maker(graph.values.size(), nullptr);
  const auto add = [](ValueIds& values, ValueId value) {
    if (std::ranges::find(values, value) == values.end()) values.push_back(value);
  };
  for (Stage& stage : stages) {
    for (const Node& node : std::span(graph.nodes).subspan(stage.begin, stage.end - stage.begin)) {
      for (const ValueId input : node.inputs) {
        if (input == no_value || maker[input] == &stage || graph.values[input].source.defined()) continue;
        add(stage.inputs, input);
        if (maker[input] != nullptr) add(maker[input]->outputs, input);
      }
      for (const ValueId output : node.outputs) maker[output] = &stage;
    }
  }
  for (const ValueId output : graph.outputs) {
    if (maker[output] != nullptr) add(maker[output]->outputs, output);
  }
}

}  // namespace

std::vector<Stage> cut_into_stages(const Graph& graph, Index threads) {
  const Index batch = graph.inputs.empty() || graph.dims(graph.inputs[0]).empty() ? 1 : graph.dims(graph.inputs[0])[0];
  // Slices must keep all threads about equally busy.
  const auto balanced = [&](Index slice) {
    return slice > 0 && slice < batch && 10 * batch >= 9 * round_up(ceil_div(batch, slice), threads) * slice;
  };
  std::vector<Stage> stages;
  Index wanted = 0;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    wanted = batch > 1 && is_by_sample(graph, node, batch) ? suitable_slice(graph, node, wanted) : 0;
    Index slice = wanted;
    while (slice < std::min(batch, 2 * wanted) && !balanced(slice)) ++slice;
    if (!balanced(slice)) slice = wanted * threads <= batch && wanted < batch ? wanted : 0;
    const Index sliced = slice == 0 ? 0 : balanced(slice) ? batch : batch - batch % (slice * threads);
    if (stages.empty() || stages.back().slice != slice) stages.push_back({i, i, slice, sliced});
    stages.back().end = i + 1;
  }
  connect(graph, stages);
  return stages;
}

Graph graph_of(const Graph& whole, const Stage& stage, Index samples) {
  Graph graph;
  std::map<ValueId, ValueId> numbers{{no_value, no_value}};
  const auto renumber = [&](ValueIds values) {
    for (ValueId& value : values) {
      const auto [entry, fresh] = numbers.try_emplace(value, static_cast<ValueId>(graph.values.size()));
      if (fresh) graph.values.push_back(whole.values[value]);
      if (fresh && samples > 0 && !graph.values.back().source.defined()) graph.values.back().type.dims[0] = samples;
      value = entry->second;
    }
    return values;
  };
  graph.inputs = renumber(stage.inputs);
  for (size_t i = stage.begin; i < stage.end; ++i) {
    Node& node = graph.nodes.emplace_back(whole.nodes[i]);
    node.inputs = renumber(node.inputs);
    node.outputs = renumber(node.outputs);
    if (const auto batch = batch_attribute(node); batch && samples > 0) node.ints[*batch] = samples;
  }
  graph.outputs = renumber(stage.outputs);
  return graph;
}

}  // namespace hubel
