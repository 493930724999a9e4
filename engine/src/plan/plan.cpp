#include "plan/plan.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/copy.h"
#include "plan/arena.h"
#include "plan/fusion.h"
#include "plan/simplify.h"

namespace hubel {
namespace {

ProfileRow describe(const Job& job, const Kernel& kernel) {
  std::vector<std::string> names;
  for (const Node* node : job.nodes) {
    const bool has_algorithm = node == job.anchor && *kernel.algorithm != '\0';
    names.push_back(has_algorithm ? text(node->op->name, "[", kernel.algorithm, "]") : node->op->name);
  }
  const Node& main = job.anchor != nullptr ? *job.anchor : *job.nodes.back();
  return {main.label, join(names, " + "), job.graph->dims(main.outputs[0]), 0, kernel.flops};
}

}  // namespace

Plan::Plan(Graph graph, bool constant_sources) : graph_(std::move(graph)) {
  if (constant_sources) fold_constants(graph_);
  // An update's value gets memory of its own: it may be a tensor that another update overwrites.
  for (auto& [target, value] : graph_.updates) {
    Node& copy = graph_.nodes.emplace_back();
    copy.op = &cast_op;
    copy.inputs = {std::exchange(value, static_cast<ValueId>(graph_.values.size()))};
    copy.outputs = {value};
    graph_.values.push_back({type_of(target)});
  }
  remove_idle_nodes(graph_);
  for (Job& job : fuse(graph_, results_of(graph_), cpu_backend())) {
    if (job.anchor != nullptr && job.anchor->op == &alias_op) {
      aliases_.emplace_back(job.anchor->outputs[0], job.anchor->inputs[0]);
      continue;
    }
    job.constant_sources = constant_sources;
    steps_.push_back({cpu_backend().prepare(job), 0, job});
  }
  for (size_t value = 0; value < graph_.values.size(); ++value) {
    if (graph_.values[value].source.defined()) sources_.push_back(static_cast<ValueId>(value));
  }
  lay_out_memory();
}

void Plan::lay_out_memory() {
  ValueIds owner(graph_.values.size());
  std::iota(owner.begin(), owner.end(), 0);
  for (const auto& [alias, original] : aliases_) owner[alias] = owner[original];

  std::vector<Lifetime> lifetimes;
  std::vector<int> lifetime_of(graph_.values.size(), -1);
  const auto use = [&](ValueId value, int step) {
    if (value != no_value && lifetime_of[owner[value]] >= 0) lifetimes[lifetime_of[owner[value]]].last = step;
  };
  const int step_count = static_cast<int>(steps_.size());
  for (int step = 0; step < step_count; ++step) lifetimes.push_back({steps_[step].kernel->workspace_bytes, step, step});
  for (int step = 0; step < step_count; ++step) {
    for (const ValueId value : steps_[step].job.stored) {
      lifetime_of[value] = static_cast<int>(lifetimes.size());
      lifetimes.push_back({graph_.values[value].type.bytes(), step, step});
      placed_.emplace_back(value, 0);
    }
    for (const Node* node : steps_[step].job.nodes) {
      for (const ValueId input : node->inputs) use(input, step);
    }
  }
  for (const ValueId value : results_of(graph_)) use(value, step_count);

  arena_bytes_ = place_in_arena(lifetimes);
  for (int step = 0; step < step_count; ++step) steps_[step].workspace_offset = lifetimes[step].offset;
  for (auto& [value, offset] : placed_) offset = lifetimes[lifetime_of[value]].offset;
}

void Plan::run(std::span<const Tensor> inputs, Workspace& workspace, std::vector<double>* milliseconds) const {
  workspace.arena.reserve(arena_bytes_);
  std::vector<void*>& buffers = workspace.buffers;
  buffers.resize(graph_.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) buffers[graph_.inputs[i]] = const_cast<void*>(raw_data(inputs[i]));
  for (const ValueId value : sources_) buffers[value] = const_cast<void*>(raw_data(graph_.values[value].source));
  for (const auto& [value, offset] : placed_) buffers[value] = workspace.arena.data() + offset;
  for (const auto& [alias, original] : aliases_) buffers[alias] = buffers[original];

  for (const Step& step : steps_) {
    timed(milliseconds, [&] { step.kernel->run(buffers.data(), workspace.arena.data() + step.workspace_offset); });
  }
}

std::span<const float> Plan::output_values(const Workspace& workspace, size_t output) const {
  const ValueId value = graph_.outputs[output];
  return {static_cast<const float*>(workspace.buffers[value]),
          static_cast<size_t>(graph_.values[value].type.elements())};
}

Tensors Plan::outputs(const Workspace& workspace) const {
  Tensors copies;
  for (const ValueId value : graph_.outputs) {
    const TensorType& type = graph_.values[value].type;
    const StridedCopy copy({type.elements()}, {1}, {1}, type.dtype);
    copy(raw_mutable_data(copies.emplace_back(uninitialised(type))), workspace.buffers[value]);
  }
  return copies;
}

void Plan::list_float_updates(const Workspace& workspace, std::vector<std::span<const float>>& arrays) const {
  for (const auto& [target, value] : graph_.updates) {
    if (target.dtype() != DType::Float32) continue;
    arrays.emplace_back(static_cast<const float*>(workspace.buffers[value]), type_of(target).elements());
  }
}

void Plan::commit_updates(const Workspace& workspace) const {
  for (const auto& [target, value] : graph_.updates) {
    std::memcpy(raw_mutable_data(target), workspace.buffers[value], type_of(target).bytes());
  }
}

Profile Plan::profile(int repeats, const std::function<void(std::vector<double>*)>& run_once,
                      const std::vector<std::string>& extra) const {
  require(repeats >= 1 && repeats <= 100000, "profile", "repeats must be from 1 to 100000, got ", repeats);
  Profile profile{{}, arena_bytes_};
  for (const Step& step : steps_) profile.rows.push_back(describe(step.job, *step.kernel));
  for (const std::string& name : extra) profile.rows.push_back({"", name, {}, 0, 0});
  run_once(nullptr);
  std::vector<double> all;
  for (int repeat = 0; repeat < repeats; ++repeat) run_once(&all);
  std::vector<double> times(repeats);
  for (size_t row = 0; row < profile.rows.size(); ++row) {
    for (size_t repeat = 0; repeat < times.size(); ++repeat) times[repeat] = all[repeat * profile.rows.size() + row];
    std::ranges::sort(times);
    profile.rows[row].milliseconds = times[repeats / 2];
  }
  return profile;
}

}  // namespace hubel
