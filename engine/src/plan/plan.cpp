#include "plan/plan.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <set>

#include "plan/arena.h"
#include "plan/fusion.h"
#include "plan/simplify.h"

namespace hubel {
namespace {

std::atomic<std::uint64_t> last_id{0};

ProfileRow row_for(const Job& job, const Kernel& kernel) {
  std::vector<std::string> names;
  for (const Node* node : job.nodes) {
    const bool has_algorithm = node == job.anchor && *kernel.algorithm != '\0';
    names.push_back(has_algorithm ? text(node->op->name, "[", kernel.algorithm, "]") : node->op->name);
  }
  std::set<ValueId> touched;
  for (const Node* node : job.nodes) touched.insert(node->inputs.begin(), node->inputs.end());
  for (const Node* node : job.nodes) {
    for (const ValueId value : node->outputs) touched.erase(value);
  }
  touched.insert(job.stored.begin(), job.stored.end());
  Index bytes = 0;
  for (const ValueId value : touched) bytes += value == no_value ? 0 : job.graph->values[value].type.bytes();
  const Node& main = job.anchor != nullptr ? *job.anchor : *job.nodes.back();
  return {
      main.label,    join(names, " + "), job.graph->dims(main.outputs[0]), 0, kernel.flops, static_cast<double>(bytes),
      kernel.saving, kernel.tasks};
}

}  // namespace

Plan::Plan(Graph graph, bool constant_sources) : graph_(std::move(graph)), id_(++last_id) {
  const Backend& backend = backend_of(graph_.device);
  const bool outputs_lie_outside = constant_sources && graph_.device == Device::Cpu;
  // An update's value gets memory of its own: it may be a tensor that another update overwrites.
  for (auto& [target, value] : graph_.updates) add_copy(value);
  // So does an output that lies outside, unless a kernel makes it.
  for (ValueId& output : outputs_lie_outside ? std::span(graph_.outputs) : std::span<ValueId>()) {
    const auto maker = std::ranges::find_if(graph_.nodes, [&](const Node& node) { return node.outputs[0] == output; });
    if (maker == graph_.nodes.end() || maker->op == &alias_op) add_copy(output);
  }
  if (!constant_sources) split_input_gradients(graph_);
  remove_idle_nodes(graph_);
  for (Job& job : fuse(graph_, results_of(graph_), backend)) {
    if (job.anchor != nullptr && job.anchor->op == &alias_op) {
      aliases_.emplace_back(job.anchor->outputs[0], job.anchor->inputs[0]);
      continue;
    }
    job.constant_sources = constant_sources;
    tasks_.push_back({backend.prepare(job), job});
  }
  for (size_t value = 0; value < graph_.values.size(); ++value) {
    if (graph_.values[value].source.defined()) address_of(sources_.emplace_back(Source{static_cast<ValueId>(value)}));
  }
  if (outputs_lie_outside) {
    outside_ = graph_.inputs;
    outside_.insert(outside_.end(), graph_.outputs.begin(), graph_.outputs.end());
  }
  lay_out_memory();
}

void Plan::add_copy(ValueId& value) {
  Node& copy = graph_.nodes.emplace_back();
  copy.op = &cast_op;
  copy.inputs = {std::exchange(value, static_cast<ValueId>(graph_.values.size()))};
  copy.outputs = {value};
  graph_.values.push_back({graph_.values[copy.inputs[0]].type});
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
  const int step_count = static_cast<int>(tasks_.size());
  for (int step = 0; step < step_count; ++step) lifetimes.push_back({tasks_[step].kernel->workspace_bytes, step, step});
  const auto place = [&](ValueId value, int step) {
    if (std::ranges::count(outside_, value) > 0) return;
    lifetime_of[value] = static_cast<int>(lifetimes.size());
    lifetimes.push_back({graph_.values[value].type.bytes(), step, step});
    placed_.emplace_back(value, 0);
  };
  // A GPU replays a run with the addresses that it recorded, so the inputs are copied to fixed ones.
  const bool replays = graph_.device != Device::Cpu;
  for (const ValueId value : replays ? graph_.inputs : ValueIds()) place(value, 0);
  for (int step = 0; step < step_count; ++step) {
    for (const ValueId value : tasks_[step].job.stored) place(value, step);
    for (const Node* node : tasks_[step].job.nodes) {
      for (const ValueId input : node->inputs) use(input, step);
    }
  }
  for (const ValueId value : results_of(graph_)) use(value, step_count);
  for (const ValueId value : graph_.outputs)
    tasks_for_.push_back(lifetime_of[owner[value]] < 0 ? 0 : lifetimes[lifetime_of[owner[value]]].first + 1);
  // It also runs kernels side by side unless they share memory, which is not worth saving on small values.
  constexpr Index small_bytes = 64 << 10;
  for (Lifetime& lifetime : lifetimes) {
    if (replays && lifetime.bytes <= small_bytes) lifetime = {lifetime.bytes, 0, step_count};
  }

  arena_bytes_ = place_in_arena(lifetimes);
  for (int step = 0; step < step_count; ++step) tasks_[step].workspace_offset = lifetimes[step].offset;
  for (auto& [value, offset] : placed_) offset = lifetimes[lifetime_of[value]].offset;
}

const void* Plan::address_of(Source& source) const {
  const Tensor& x = graph_.values[source.value].source;
  if (device_of(x) == graph_.device) return raw_data(x);
  // While `seen` shares the storage, any write to the tensor moves it.
  if (!source.seen.defined() || raw_data(source.seen) != raw_data(x)) {
    source.copy = snapshot(x, graph_.device);
    source.seen = snapshot(x);
  }
  return raw_data(source.copy);
}

void Plan::bind(std::span<const Tensor> inputs, Workspace& workspace,
                std::vector<Commit::Statistic>* statistics) const {
  const Device device = graph_.device;
  if (workspace.queue == nullptr || workspace.arena.device() != device) {
    workspace = {};
    workspace.arena.reserve(arena_bytes_, device);
    workspace.queue = backend_of(device).make_queue();
  }
  workspace.arena.reserve(arena_bytes_, device);
  if (statistics != nullptr) {
    statistics->clear();
    for (const auto& [target, value] : graph_.updates) {
      if (device_of(target) != device) fail<ErrorKind::Device>("Trainer", "a buffer has left the network's device");
      statistics->push_back(
          {raw_mutable_data(target), nullptr, type_of(target).bytes(), target.dtype() == DType::Float32});
    }
  }
  std::vector<void*>& buffers = workspace.buffers;
  buffers.assign(graph_.values.size(), nullptr);
  for (Source& source : sources_) buffers[source.value] = const_cast<void*>(address_of(source));
  for (const auto& [value, offset] : placed_) buffers[value] = workspace.arena.data() + offset;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = inputs[i];
    if (device == Device::Cpu) {
      buffers[graph_.inputs[i]] = const_cast<void*>(raw_data(on_host(x)));
    } else {
      copy_bytes(buffers[graph_.inputs[i]], device, raw_data(x), device_of(x), type_of(x).bytes());
    }
  }
  for (const auto& [alias, original] : aliases_) buffers[alias] = buffers[original];
  for (size_t i = 0; statistics != nullptr && i < statistics->size(); ++i)
    (*statistics)[i].from = buffers[graph_.updates[i].second];
}

void Plan::run(Workspace& workspace, const Commit* commit, std::vector<double>* milliseconds) const {
  workspace.queue->run({id_, tasks_, workspace.buffers, workspace.arena.data()}, commit, milliseconds);
}

void Plan::run(Workspace& workspace, Range tasks) const {
  workspace.queue->run(
      {id_, std::span(tasks_).subspan(tasks.begin, tasks.size()), workspace.buffers, workspace.arena.data()}, nullptr,
      nullptr);
}

void Plan::run_at(std::span<void* const> addresses, std::byte* arena, std::vector<double>* milliseconds) const {
  std::vector<void*> buffers(graph_.values.size());
  for (Source& source : sources_) buffers[source.value] = const_cast<void*>(address_of(source));
  for (const auto& [value, offset] : placed_) buffers[value] = arena + offset;
  for (size_t i = 0; i < outside_.size(); ++i) buffers[outside_[i]] = addresses[i];
  for (const auto& [alias, original] : aliases_) buffers[alias] = buffers[original];
  cpu_backend().make_queue()->run({id_, tasks_, buffers, arena}, nullptr, milliseconds);
}

const float* Plan::output_address(const Workspace& workspace, size_t output) const {
  return static_cast<const float*>(workspace.buffers[graph_.outputs[output]]);
}

Tensors Plan::outputs(const Workspace& workspace, Device device) const {
  Tensors copies;
  for (const ValueId value : graph_.outputs) {
    const TensorType& type = graph_.values[value].type;
    void* const to = raw_mutable_data(copies.emplace_back(uninitialised(type, device)));
    copy_bytes(to, device, workspace.buffers[value], graph_.device, type.bytes());
  }
  return copies;
}

Profile Plan::describe() const {
  Profile profile{{}, arena_bytes_};
  for (const Task& task : tasks_) profile.rows.push_back(row_for(task.job, *task.kernel));
  return profile;
}

Profile time_rows(Profile profile, int repeats, const std::function<void(std::vector<double>*)>& run_once) {
  require(repeats >= 1 && repeats <= 100000, "profile", "repeats must be from 1 to 100000, got ", repeats);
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
