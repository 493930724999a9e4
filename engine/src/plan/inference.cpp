#include "plan/inference.h"

#include <cstring>
#include <mutex>
#include <tuple>

#include "core/settings.h"
#include "core/threads.h"
#include "hubel/runtime.h"
#include "plan/arena.h"
#include "plan/simplify.h"
#include "plan/stages.h"

namespace hubel {
namespace {

/// On a GPU: one plan, and a workspace for each thread that is using it.
class Replayed final : public Inference {
 public:
  explicit Replayed(Graph graph) : device_(graph.device), plan_(std::move(graph), true) {}

  Tensors run(const Tensors& inputs, std::vector<double>* milliseconds) const override {
    Workspace workspace;
    if (const std::lock_guard lock(mutex_); !idle_.empty()) {
      workspace = std::move(idle_.back());
      idle_.pop_back();
    }
    plan_.bind(inputs, workspace);
    plan_.run(workspace, nullptr, milliseconds);
    Tensors outputs = plan_.outputs(workspace, device_);
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(workspace));
    return outputs;
  }

  Profile describe() const override { return plan_.describe(); }

 private:
  Device device_;
  Plan plan_;
  mutable std::mutex mutex_;
  mutable std::vector<Workspace> idle_;
};

/// On the CPU: a plan for each stage. Only the values between stages exist for the whole batch.
class Staged final : public Inference {
 public:
  explicit Staged(Graph graph) : graph_(std::move(graph)) {
    for (const Stage& stage : cut_into_stages(graph_, get_num_threads())) {
      Part& part = parts_.emplace_back(Part{stage});
      const auto plan_for = [&](Index samples, bool alone) {
        const OneThread scope(alone);
        return std::make_unique<Plan>(graph_of(graph_, stage, samples), true);
      };
      for (size_t i = 0; stage.slice > 0 && i < stage.outputs.size(); ++i) {
        if (is_read_past_its_end(stage, stage.outputs[i])) part.kept_apart.push_back(i);
      }
      part.plan = plan_for(stage.slice, stage.slice > 0);
      if (const Index rest = stage.slice > 0 ? stage.sliced % stage.slice + batch(stage) - stage.sliced : 0; rest > 0)
        part.last = plan_for(rest, stage.sliced == batch(stage));
    }
    lay_out_memory();
  }

  Tensors run(const Tensors& inputs, std::vector<double>* milliseconds) const override {
    const Buffer arena(arena_bytes_);
    Tensors values(graph_.values.size());
    std::vector<std::byte*> addresses(graph_.values.size());
    const auto hold = [&](ValueId value, const Tensor& x) {
      addresses[value] = static_cast<std::byte*>(const_cast<void*>(raw_data(values[value] = x)));
    };
    for (size_t i = 0; i < inputs.size(); ++i) hold(graph_.inputs[i], on_host(inputs[i]));
    for (const ValueId output : graph_.outputs) {
      const Value& value = graph_.values[output];
      if (!values[output].defined()) hold(output, value.source.defined() ? value.source : uninitialised(value.type));
    }
    for (const auto& [value, offset] : placed_) addresses[value] = arena.data() + offset;
    for (const Part& part : parts_) run_part(part, addresses, arena.data() + part.arena_offset, milliseconds);
    Tensors outputs;
    for (const ValueId output : graph_.outputs) outputs.push_back(snapshot(values[output]));
    return outputs;
  }

  Profile describe() const override {
    Profile all{{}, arena_bytes_ + slice_bytes_ * get_num_threads()};
    for (const Part& part : parts_) {
      for (const ProfileRow& row : part.plan->describe().rows) {
        all.rows.push_back(row);
        if (part.stage.slice == 0) continue;
        all.rows.back().shape[0] = batch(part.stage);
        const double slices = static_cast<double>(batch(part.stage)) / static_cast<double>(part.stage.slice);
        all.rows.back().flops *= slices;
        all.rows.back().bytes *= slices;
        all.rows.back().tasks = ceil_div(batch(part.stage), part.stage.slice);
      }
    }
    return all;
  }

 private:
  struct Part {
    Stage stage;
    /// `last` is for a last slice that is shorter, or for the samples that all threads share.
    std::unique_ptr<Plan> plan = {}, last = {};
    Index arena_offset = 0;
    /// The outputs that each slice makes in memory of its own, and then copies.
    std::vector<size_t> kept_apart = {};
  };

  /// Kernels load whole vectors, and what follows one slice of an output is being written by another thread.
  bool is_read_past_its_end(const Stage& stage, ValueId output) const {
    const auto reads = [&](const Node& node) { return std::ranges::count(node.inputs, output) > 0; };
    const Node* const nodes = graph_.nodes.data();
    return inner_size(graph_.dims(output)) * Index{sizeof(float)} % cache_line != 0 &&
           std::any_of(nodes + stage.begin, nodes + stage.end, reads);
  }

  Index batch(const Stage& stage) const { return graph_.dims(graph_.nodes[stage.begin].outputs[0])[0]; }

  void lay_out_memory() {
    std::vector<Lifetime> lifetimes(parts_.size());
    std::vector<size_t> lifetime_of(graph_.values.size(), 0);
    for (int step = 0; step < std::ssize(parts_); ++step) {
      const Part& part = parts_[step];
      const Index own = part.plan->arena_bytes();
      const Index last = part.last ? part.last->arena_bytes() : 0;
      const bool shares_last = part.last && part.stage.sliced < batch(part.stage);
      lifetimes[step] = {part.stage.slice == 0 ? own : shares_last ? last : 0, step, step};
      if (part.stage.slice > 0) slice_bytes_ = std::max({slice_bytes_, own, shares_last ? 0 : last});
      for (const ValueId input : part.stage.inputs) {
        if (lifetime_of[input] > 0) lifetimes[lifetime_of[input]].last = step;
      }
      for (const ValueId output : part.stage.outputs) {
        if (std::ranges::count(graph_.outputs, output) > 0) continue;
        lifetime_of[output] = lifetimes.size();
        lifetimes.push_back({graph_.values[output].type.bytes(), step, step});
        placed_.emplace_back(output, 0);
      }
    }
    arena_bytes_ = place_in_arena(lifetimes);
    for (size_t step = 0; step < parts_.size(); ++step) parts_[step].arena_offset = lifetimes[step].offset;
    for (auto& [value, offset] : placed_) offset = lifetimes[lifetime_of[value]].offset;
  }

  void run_part(const Part& part, const std::vector<std::byte*>& values, std::byte* arena,
                std::vector<double>* milliseconds) const {
    const Stage& stage = part.stage;
    const auto addresses_from = [&](Index sample) {
      std::vector<void*> addresses;
      for (const ValueIds* ids : {&stage.inputs, &stage.outputs}) {
        for (const ValueId id : *ids)
          addresses.push_back(values[id] + (sample == 0 ? 0 : graph_.values[id].type.bytes() / batch(stage) * sample));
      }
      return addresses;
    };
    if (stage.slice == 0) return part.plan->run_at(addresses_from(0), arena, milliseconds);

    const Index slices = ceil_div(stage.sliced, stage.slice);
    std::vector<std::vector<double>> times(milliseconds != nullptr ? slices + 1 : 0);
    parallel_for(slices, [&](Index slice) {
      const OneThread alone(true);
      const Buffer own(slice_bytes_);
      const Index first = slice * stage.slice;
      const Index samples = std::min(stage.slice, stage.sliced - first);
      const Plan& plan = samples < stage.slice ? *part.last : *part.plan;
      std::vector<void*> addresses = addresses_from(first);
      std::vector<std::tuple<void*, Buffer, Index>> copies;
      for (const size_t i : part.kept_apart) {
        const Index bytes = graph_.values[stage.outputs[i]].type.bytes() / batch(stage) * samples;
        void*& address = addresses[stage.inputs.size() + i];
        address = std::get<Buffer>(copies.emplace_back(address, Buffer(bytes), bytes)).data();
      }
      plan.run_at(addresses, own.data(), times.empty() ? nullptr : &times[slice]);
      for (const auto& [to, from, bytes] : copies) std::memcpy(to, from.data(), bytes);
    });
    if (stage.sliced < batch(stage))
      part.last->run_at(addresses_from(stage.sliced), arena, times.empty() ? nullptr : &times.back());
    for (size_t row = 0; milliseconds != nullptr && row < times[0].size(); ++row) {
      double total = 0;
      for (const std::vector<double>& own : times)
        total += row < own.size() ? own[row] / (&own == &times.back() ? 1 : get_num_threads()) : 0;
      milliseconds->push_back(total);
    }
  }

  Graph graph_;
  std::vector<Part> parts_;
  /// The values between stages, with their offsets in the arena. Each running slice has an arena of its own.
  std::vector<std::pair<ValueId, Index>> placed_;
  Index arena_bytes_ = 0, slice_bytes_ = 0;
};

}  // namespace

std::unique_ptr<const Inference> Inference::make(Graph graph) {
  require(graph.updates.empty(), "Model",
          "the module changes its own tensors in evaluation mode, and a model never changes");
  const DeviceScope scope(graph.device);
  fold_constants(graph);
  bypass_round_trips(graph);
  absorb_flattening(graph);
  absorb_biases(graph);
  remove_idle_nodes(graph);
  if (graph.device != Device::Cpu) return std::make_unique<Replayed>(std::move(graph));
  return std::make_unique<Staged>(std::move(graph));
}

}  // namespace hubel
