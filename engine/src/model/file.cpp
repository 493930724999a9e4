// A blueprint's bytes. docs/file-format.md lists these records.

#include <algorithm>
#include <span>

#include "core/archive.h"
#include "model/blueprint.h"

namespace hubel {

// These are found by argument-dependent lookup, so they cannot be in an unnamed namespace.
// NOLINTBEGIN(misc-use-internal-linkage,misc-use-anonymous-namespace)

template <size_t kind = 0>
static void transfer_setting(Archive& archive, nn::Setting& setting, size_t stored_kind) {
  if constexpr (kind == std::variant_size_v<nn::Setting>) {
    archive.check(false, "a setting has an unknown type");
  } else if (kind != stored_kind) {
    transfer_setting<kind + 1>(archive, setting, stored_kind);
  } else {
    archive(archive.reading() ? setting.emplace<kind>() : std::get<kind>(setting));
  }
}

static void transfer(Archive& archive, nn::Setting& setting) {
  size_t kind = setting.index();
  archive(kind);
  transfer_setting(archive, setting, kind);
}

static void transfer(Archive& archive, Port& port) { archive(port.name, port.dtype, port.shape); }
static void transfer(Archive& archive, Preprocess& p) {
  archive(p.mean, p.std, p.height, p.width, p.shorter_side, p.interpolation, p.per_image);
}
static void transfer(Archive& archive, StoredTensor& t) { archive(t.trainable, t.lr_factor, t.decay_factor, t.values); }
static void transfer(Archive& archive, StoredModule::Part& part) { archive(part.name, part.number, part.is_parameter); }
static void transfer(Archive& archive, StoredModule& m) {
  archive(m.type, m.settings, m.frozen, m.tensors, m.children);
}
static void transfer(Archive& archive, Value& value) { archive(value.tensor); }
static void transfer(Archive& archive, Symbol& s) { archive(s.kind, s.operation, s.first, s.second); }
static void transfer(Archive& archive, ModuleCall& c) {
  archive(c.module, c.begin, c.end, c.end_call, c.inputs, c.outputs);
}

static void transfer(Archive& archive, Node& node) {
  std::string name = archive.reading() ? "" : node.op->name;
  archive(name, node.inputs, node.outputs, node.ints, node.symbols, node.reals, node.detached);
  node.op = name == guard_op.name ? &guard_op : name == assign_op.name ? &assign_op : find_stored_op(name);
  require(node.op != nullptr, "model file", "this Hubel does not know the operation '", name, "'; upgrade Hubel");
}

static void transfer(Archive& archive, Graph& g) {
  archive(g.values, g.symbols, g.nodes, g.inputs, g.outputs, g.calls);
}

static void transfer(Archive& archive, Blueprint& b) {
  archive(b.inputs, b.outputs, b.preprocess, b.classes, b.modules, b.evaluation, b.training, b.untrainable, b.tensors);
}

// NOLINTEND(misc-use-internal-linkage,misc-use-anonymous-namespace)

namespace {

constexpr int deepest_nesting = 200;
constexpr Index most_paths = 1'000'000;

template <class Items>
bool indexes(Index index, const Items& items, Index least = 0) {
  return index >= least && index < std::ssize(items);
}

void check_modules(const Archive& archive, const Blueprint& blueprint) {
  // Shared modules let a small file describe a tree with very many paths.
  std::vector<int> depths;
  Dims paths;
  for (const StoredModule& module : blueprint.modules) {
    int depth = 1;
    Index count = 1 + std::ssize(module.tensors);
    for (const StoredModule::Part& tensor : module.tensors)
      archive.check(indexes(tensor.number, blueprint.tensors), "a module names no tensor");
    for (const StoredModule::Part& child : module.children) {
      archive.check(indexes(child.number, depths), "a module names no earlier module");
      depth = std::max(depth, depths[child.number] + 1);
      count += paths[child.number];
    }
    archive.check(depth <= deepest_nesting && count <= most_paths, "its modules are too many or nest too deeply");
    depths.push_back(depth);
    paths.push_back(count);
  }
}

void check_node(const Archive& archive, const Graph& graph, const Node& node) {
  const Arity& arity = node.op->arity;
  const auto fits = [](int expected, const auto& items) {
    return expected == any_count || expected == std::ssize(items);
  };
  archive.check(fits(arity.inputs, node.inputs) && fits(arity.ints, node.ints) && fits(arity.reals, node.reals) &&
                    node.symbols.size() == node.ints.size(),
                "an operation has the wrong number of arguments");
  for (const ValueId value : node.inputs)
    archive.check(indexes(value, graph.values, no_value), "an operation reads no value");
  for (const ValueId value : node.outputs) archive.check(indexes(value, graph.values), "an operation writes no value");
  for (const int symbol : node.symbols) archive.check(indexes(symbol, graph.symbols, -1), "an operation names no size");
}

void check_calls(const Archive& archive, const Blueprint& blueprint, const Graph& graph) {
  archive.check(!graph.calls.empty() && graph.calls[0].module == std::ssize(blueprint.modules) - 1 &&
                    graph.calls[0].end_call == std::ssize(graph.calls) &&
                    graph.calls[0].inputs.size() == blueprint.inputs.size(),
                "a graph does not start with the root's call");
  std::vector<ModuleCall> open{
      {0, 0, static_cast<int>(graph.nodes.size()), static_cast<int>(graph.calls.size()), {}, {}}};
  for (int number = 0; number < std::ssize(graph.calls); ++number) {
    const ModuleCall& call = graph.calls[number];
    while (open.back().end_call <= number) open.pop_back();
    ModuleCall& caller = open.back();
    archive.check(indexes(call.module, blueprint.modules) && caller.begin <= call.begin && call.begin <= call.end &&
                      call.end <= caller.end && number < call.end_call && call.end_call <= caller.end_call &&
                      open.size() <= deepest_nesting,
                  "its calls do not nest");
    for (const ValueIds* values : {&call.inputs, &call.outputs}) {
      for (const ValueId value : *values) archive.check(indexes(value, graph.values), "a call names no value");
    }
    caller.begin = call.end;
    open.push_back({0, call.begin, call.end, call.end_call, {}, {}});
  }
}

void check_graph(const Archive& archive, const Blueprint& blueprint, const Graph& graph) {
  for (const Value& value : graph.values)
    archive.check(indexes(value.tensor, blueprint.tensors, -1), "a value names no tensor");
  for (const Symbol& symbol : graph.symbols) {
    const std::span earlier(graph.symbols.data(), &symbol);
    const bool valid = symbol.kind == Symbol::Kind::Extent
                           ? indexes(symbol.first, graph.values) && symbol.second >= 0 && symbol.second < max_rank
                       : symbol.kind == Symbol::Kind::Combination
                           ? indexes(symbol.first, earlier) && indexes(symbol.second, earlier) &&
                                 symbol.operation <= Size::Operation::Equal
                           : symbol.kind == Symbol::Kind::Constant;
    archive.check(valid, "a size is ill-formed");
  }
  for (const Node& node : graph.nodes) check_node(archive, graph, node);
  check_calls(archive, blueprint, graph);
}

void check_blueprint(const Archive& archive, const Blueprint& blueprint) {
  check_modules(archive, blueprint);
  check_graph(archive, blueprint, blueprint.evaluation);
  if (blueprint.untrainable.empty()) check_graph(archive, blueprint, blueprint.training);
  archive.check(!blueprint.outputs.empty() && blueprint.outputs.size() == blueprint.evaluation.calls[0].outputs.size(),
                "its outputs do not match its graph");
  for (const std::vector<Port>* ports : {&blueprint.inputs, &blueprint.outputs}) {
    for (const Port& port : *ports)
      archive.check(port.dtype <= DType::UInt8 && element_count(port.shape) > 0, "an input or output is ill-formed");
  }
}

}  // namespace

std::string encode(const Blueprint& blueprint) {
  Archive archive(FileKind::Model);
  // A copy, since transferring assigns to its fields and other threads may be reading them.
  Blueprint copy = blueprint;
  archive(copy);
  return archive.finish();
}

Blueprint decode(std::string_view file, const std::string& name) {
  Archive archive(file, FileKind::Model, name);
  Blueprint blueprint;
  archive(blueprint);
  archive.finish();
  check_blueprint(archive, blueprint);
  return blueprint;
}

}  // namespace hubel
