#include "plan/fusion.h"

#include <algorithm>
#include <set>

namespace hubel {
namespace {

constexpr size_t most_followers = 16;

constexpr int most_repeated_cost = 4;
constexpr int costly_formula = 6;
constexpr int deepest_lookahead = 6;
/// Below this many elements a value is a vector of statistics or the like, and not worth inlining.
constexpr Index small_value = 256;

bool is_formula(const Node& node) { return node.op->formula != Formula::None; }

class Fuser {
 public:
  Fuser(const Graph& graph, const ValueIds& kept, const Backend& backend)
      : graph_(graph), backend_(backend), values_(graph.values.size()), placed_(graph.nodes.size(), false) {
    for (const ValueId value : kept) values_[value].kept = true;
    for (const Node& node : graph.nodes) {
      for (const ValueId value : node.outputs) values_[value].producer = &node;
      for (const ValueId value : node.inputs) {
        if (value == no_value) continue;
        std::vector<const Node*>& readers = values_[value].readers;
        if (readers.empty() || readers.back() != &node) readers.push_back(&node);
      }
    }
  }

  std::vector<Job> run() {
    for (const Node& node : graph_.nodes) {
      if (placed(node) || try_inline(node)) continue;
      const Node* const partner = joined_input_gradient(node);
      add_job(partner != nullptr ? *partner : node, true, partner != nullptr ? &node : nullptr);
    }
    return std::move(jobs_);
  }

 private:
  struct Info {
    const Node* producer = nullptr;
    std::vector<const Node*> readers;
    bool kept = false;
    /// For a value that its readers compute: the cost of that, and the large values it needs.
    bool inlined = false;
    int cost = 0;
    std::set<ValueId> leaves;
  };

  bool placed(const Node& node) const { return placed_[&node - graph_.nodes.data()]; }
  void place(const Node& node) { placed_[&node - graph_.nodes.data()] = true; }

  /// The shape that a formula or a sum runs over.
  const Dims& domain(const Node& node) const {
    return graph_.dims(node.op->reduces_channels ? node.inputs[0] : node.outputs[0]);
  }
  bool is_light(const Node& node) const { return is_formula(node) || node.op->reduces_channels; }

  bool reads_inline(const Node& reader, ValueId value) const {
    if (is_light(reader)) return domain(reader) == graph_.dims(value);
    const unsigned fusable = backend_.fusion(*reader.op).inputs;
    for (size_t i = 0; i < reader.inputs.size(); ++i) {
      if (reader.inputs[i] == value && (i >= 32 || (fusable >> i & 1) == 0)) return false;
    }
    return true;
  }

  /// Kernels that copy their input in blocks can take each part of the channels from where it lies.
  bool try_inline_join(const Node& node) {
    if (!node.is("cat") || !backend_.fusion_limits().joins) return false;
    const ValueId value = node.outputs[0];
    const auto is_wide_part = [&](ValueId part) { return graph_.dims(part).size() == 4 && graph_.dims(part)[1] >= 16; };
    const auto can_join = [&](const Node* reader) { return !is_light(*reader) && reads_inline(*reader, value); };
    if (values_[value].kept || floor_mod(node.ints[0], 4) != 1 || !std::ranges::all_of(node.inputs, is_wide_part) ||
        !std::ranges::all_of(values_[value].readers, can_join))
      return false;
    place(node);
    return values_[value].inlined = true;
  }

  bool try_inline(const Node& node) {
    if (!is_formula(node)) return try_inline_join(node);
    const ValueId value = node.outputs[0];
    Info& info = values_[value];
    if (info.kept || !std::ranges::all_of(info.readers, [&](const Node* r) { return reads_inline(*r, value); }))
      return false;
    int cost = formula_traits[static_cast<int>(node.op->formula)].costly ? costly_formula : 1;
    std::set<ValueId> leaves;
    for (const ValueId input : std::set<ValueId>(node.inputs.begin(), node.inputs.end())) {
      if (values_[input].inlined) {
        cost += values_[input].cost;
        leaves.insert(values_[input].leaves.begin(), values_[input].leaves.end());
      } else if (graph_.dims(input) == graph_.dims(value)) {
        leaves.insert(input);
      }
    }
    // Storing costs a write, and a read by each reader; inlining costs each reader all the leaves.
    const size_t readers = info.readers.size();
    const bool less_traffic = readers <= 1 || leaves.size() <= 1 || (readers == 2 && leaves.size() == 2);
    if (!less_traffic || cost > (readers > 1 ? most_repeated_cost : backend_.fusion_limits().inlined_cost))
      return false;
    info.inlined = true;
    info.cost = cost;
    info.leaves = std::move(leaves);
    place(node);
    return true;
  }

  /// For a convolution's weight gradient: the input gradient that follows it, if one kernel is to make both.
  const Node* joined_input_gradient(const Node& node) const {
    if (!node.is("convolve_weight_grad") || &node == &graph_.nodes.back()) return nullptr;
    const Node& next = (&node)[1];
    const bool is_same_layer = next.is("convolve_input_grad") && next.inputs.size() == 2 &&
                               next.inputs[0] == node.inputs[1] && next.inputs[1] != node.outputs[0] &&
                               std::equal(node.ints.begin(), node.ints.end() - 4, next.ints.begin()) &&
                               graph_.dims(next.outputs[0]) == graph_.dims(node.inputs[0]) &&
                               graph_.dims(next.inputs[1]) == graph_.dims(node.outputs[0]);
    return is_same_layer && backend_.joins_gradients({&graph_, &next}, values_[next.inputs[0]].inlined) ? &next
                                                                                                        : nullptr;
  }

  /// Whether a value exists before the job of `members` runs, or can be made to by running a few
  /// small nodes early. Those are added to `early`.
  bool obtainable(ValueId value, const std::vector<const Node*>& members, std::vector<const Node*>& early,
                  int depth) const {
    const Node* const producer = value == no_value ? nullptr : values_[value].producer;
    if (producer == nullptr || std::ranges::count(early, producer) > 0) return true;
    if (std::ranges::count(members, producer) > 0) return false;
    if (placed(*producer)) return true;
    const Dims& dims = graph_.dims(value);
    const bool small = element_count(dims) <= std::max(small_value, inner_size(dims));
    if (depth == 0 || !(producer->op == &alias_op || (is_formula(*producer) && small))) return false;
    for (const ValueId input : producer->inputs) {
      if (!obtainable(input, members, early, depth - 1)) return false;
    }
    early.push_back(producer);
    return true;
  }

  bool has_room(std::vector<const Node*> members, const Node& follower) const {
    members.push_back(&follower);
    std::set<const Node*> nodes(members.begin(), members.end());
    for (const Node* member : members) add_inlined(*member, nodes);
    const size_t sums = std::ranges::count_if(members, [](const Node* node) { return node->op->reduces_channels; });
    return nodes.size() <= backend_.fusion_limits().nodes && sums <= backend_.fusion_limits().sums;
  }

  /// Adds the formulas and sums that can use the first member's output while it is in the cache.
  void absorb_followers(std::vector<const Node*>& members) {
    const Dims& dims = is_light(*members[0]) ? domain(*members[0]) : graph_.dims(members[0]->outputs[0]);
    const auto in_passing = [&](ValueId value) {
      const Node* const producer = values_[value].producer;
      return std::ranges::count(members, producer) > 0 && !producer->op->reduces_channels;
    };
    for (size_t next = 0; next < members.size(); ++next) {
      if (members[next]->op->reduces_channels) continue;
      for (const Node* reader : values_[members[next]->outputs[0]].readers) {
        if (members.size() > most_followers) return;
        if (placed(*reader) || !is_light(*reader) || domain(*reader) != dims || !has_room(members, *reader)) continue;
        std::vector<const Node*> early;
        const auto ready = [&](ValueId input) {
          return in_passing(input) || obtainable(input, members, early, deepest_lookahead);
        };
        if (!std::ranges::all_of(reader->inputs, ready)) continue;
        for (const Node* node : early) add_job(*node, false);
        place(*reader);
        members.push_back(reader);
      }
    }
  }

  void add_inlined(const Node& node, std::set<const Node*>& nodes) const {
    for (const ValueId input : node.inputs) {
      if (input != no_value && values_[input].inlined && nodes.insert(values_[input].producer).second) {
        add_inlined(*values_[input].producer, nodes);
      }
    }
  }

  void add_job(const Node& first, bool with_followers, const Node* companion = nullptr) {
    place(first);
    std::vector<const Node*> members{&first};
    if (with_followers && (is_light(first) || backend_.fusion(*first.op).output)) absorb_followers(members);
    // It is placed only now, so that no follower counts on its result.
    if (companion != nullptr) {
      place(*companion);
      members.push_back(companion);
    }
    std::set<const Node*> nodes(members.begin(), members.end());
    Job job{.graph = &graph_,
            .anchor = is_light(first) ? nullptr : &first,
            .nodes = {},
            .stored = {},
            .companion = companion};
    const auto outside = [&](const Node* reader) { return std::ranges::count(members, reader) == 0; };
    for (const Node* member : members) {
      add_inlined(*member, nodes);
      const bool may_vanish =
          is_formula(*member) || (member == job.anchor && members.size() > (companion != nullptr ? 2 : 1));
      for (const ValueId value : member->outputs) {
        if (!may_vanish || values_[value].kept || std::ranges::any_of(values_[value].readers, outside))
          job.stored.push_back(value);
      }
    }
    job.nodes.assign(nodes.begin(), nodes.end());
    jobs_.push_back(std::move(job));
  }

  const Graph& graph_;
  const Backend& backend_;
  std::vector<Info> values_;
  std::vector<bool> placed_;
  std::vector<Job> jobs_;
};

}  // namespace

std::vector<Job> fuse(const Graph& graph, const ValueIds& kept, const Backend& backend) {
  return Fuser(graph, kept, backend).run();
}

}  // namespace hubel
