#include <bit>
#include <cmath>
#include <map>
#include <unordered_set>

#include "graph/backend.h"
#include "hubel/optim.h"
#include "train/optimizer_step.h"

namespace hubel::optim {
namespace {

bool takes_step(const Tensor& parameter) { return parameter.requires_grad() && parameter.grad().defined(); }

double gradient_norm(const Tensors& parameters) {
  const NoGrad no_grad;
  Tensors squares;
  for (const Tensor& parameter : parameters) {
    if (!takes_step(parameter)) continue;
    // Scaled by its largest value, so that no square overflows.
    const Tensor largest = clamp(amax(abs(parameter.grad())), 1e-30, {});
    squares.push_back(cat({unsqueeze(largest, 0), unsqueeze(sum(pow(parameter.grad() / largest, 2)), 0)}));
  }
  double total = 0;
  const std::vector<float> parts = squares.empty() ? std::vector<float>() : cat(squares).to_vector();
  for (size_t i = 0; i < parts.size(); i += 2)
    total += std::isinf(parts[i]) ? parts[i] : std::pow(parts[i], 2.0) * parts[i + 1];
  return std::sqrt(total);
}

std::array<double*, 7> real_settings(ParamGroup& group) {
  return {&group.lr,          &group.weight_decay, &group.momentum, &group.dampening,
          &group.betas.first, &group.betas.second, &group.eps};
}

}  // namespace

Optimizer::Optimizer(Kind kind, ParamGroup group) : kind_(kind), defaults_(std::move(group)) {
  add_param_group(std::exchange(defaults_.params, {}));
  check();
}

ParamGroup& Optimizer::add_param_group(Tensors params) {
  require(!params.empty(), "optimizer", "got no parameters");
  std::unordered_set<const Tensor::Impl*> seen;
  for (const Tensor& parameter : params) {
    require(parameter.is_leaf() && parameter.dtype() == DType::Float32, "optimizer",
            "a parameter must be a float tensor that no operation produced");
    require(seen.insert(&parameter.impl()).second && !states_.contains(&parameter.impl()), "optimizer",
            "a parameter of shape ", dims_of(parameter), " is given twice");
  }
  for (const Tensor& parameter : params) states_[&parameter.impl()] = {};
  groups_.push_back(defaults_);
  groups_.back().params = std::move(params);
  return groups_.back();
}

ParamGroup& Optimizer::param_group(std::size_t index) {
  require(index < groups_.size(), "optimizer", "has no group ", index);
  return groups_[index];
}

void Optimizer::check() const {
  const auto check_range = [](const char* name, double value, double below = std::numeric_limits<double>::infinity()) {
    if (value >= 0 && value < below) return;
    fail("optimizer", name, " must be at least 0", std::isinf(below) ? " and finite" : text(" and below ", below),
         ", got ", value);
  };
  for (const ParamGroup& group : groups_) {
    check_range("lr", group.lr);
    check_range("weight_decay", group.weight_decay);
    check_range("momentum", group.momentum);
    check_range("dampening", group.dampening);
    check_range("each beta", group.betas.first, 1);
    check_range("each beta", group.betas.second, 1);
    require(group.ns_steps >= 0 && group.ns_steps < 100, "optimizer", "ns_steps must be from 0 to 99, got ",
            group.ns_steps);
    require(group.eps >= 1e-37, "optimizer", "eps must be positive, got ", group.eps);
    require(!group.nesterov || (group.momentum > 0 && group.dampening == 0), "optimizer",
            "nesterov needs momentum and no dampening");
  }
}

/// The queue that `step` uses.
struct Optimizer::Lane {
  Device device;
  std::unique_ptr<Queue> queue;
};

void Optimizer::step() {
  require(!is_tracing(), "optimizer", "cannot step inside a module that is being traced");
  Step step(*this);
  try {
    Commit commit;
    for (const ParamGroup& group : groups_) {
      for (const Tensor& parameter : group.params) {
        if (!takes_step(parameter)) continue;
        const Device device = device_of(parameter);
        if (commit.updates.empty() && (lane_ == nullptr || lane_->device != device))
          lane_ = std::make_shared<Lane>(Lane{device, backend_of(device).make_queue()});
        if (device != lane_->device)
          fail<ErrorKind::Device>("optimizer",
                                  "has parameters on both cpu and cuda; use one optimiser for each device");
        commit.updates.push_back(step.include(group, parameter));
        commit.updates.back().gradient = static_cast<const float*>(raw_data(parameter.grad()));
      }
    }
    if (commit.updates.empty()) return;
    step.orthogonalise(commit);
    lane_->queue->run({}, &commit, nullptr);
    require(lane_->queue->collect().applied, "optimizer",
            "a gradient is not finite, so nothing was changed; the learning rate may be too high");
  } catch (...) {
    step.undo();
    throw;
  }
}

void Optimizer::zero_grad() {
  for (ParamGroup& group : groups_) {
    for (Tensor& parameter : group.params) parameter.set_grad({});
  }
}

NamedTensors Optimizer::state_dict() const {
  NamedTensors state;
  Index position = 0;
  for (size_t number = 0; number < groups_.size(); ++number) {
    ParamGroup group = groups_[number];
    // Tensors hold no doubles, and a rounded rate would change the run.
    Dims bits{static_cast<Index>(kind_), std::ssize(group.params), group.nesterov ? 1 : 0};
    for (const double* value : real_settings(group)) bits.push_back(std::bit_cast<Index>(*value));
    state.emplace_back(text("group.", number), tensor(bits, {bits.size()}));
    for (const Tensor& parameter : group.params) {
      const State& own = states_.at(&parameter.impl());
      state.emplace_back(text(position, ".step"), tensor(Dims{own.steps}, {}));
      if (own.first.defined()) state.emplace_back(text(position, ".first_moment"), snapshot(own.first));
      if (own.second.defined()) state.emplace_back(text(position, ".second_moment"), snapshot(own.second));
      ++position;
    }
  }
  return state;
}

void Optimizer::load_state_dict(const NamedTensors& state) {
  std::map<std::string, Tensor> unused(state.begin(), state.end());
  const auto take = [&](const std::string& key, const TensorType& type, bool needed) {
    const auto found = unused.extract(key);
    require(!found.empty() || !needed, "optimizer", "the state has no '", key, "'; it is another optimiser's");
    if (found.empty()) return Tensor();
    require(type_of(found.mapped()) == type, "optimizer", "'", key, "' has shape ", dims_of(found.mapped()),
            ", expected ", to_string(type.dtype), " ", type.dims);
    return snapshot(found.mapped());
  };
  std::vector<ParamGroup> groups = groups_;
  std::unordered_map<const Tensor::Impl*, State> states;
  for (size_t number = 0; number < groups.size(); ++number) {
    ParamGroup& group = groups[number];
    const Tensor settings =
        take(text("group.", number), {DType::Int64, {3 + std::ssize(real_settings(group))}}, true).to("cpu");
    const auto* bits = data_of<Index>(settings);
    require(bits[0] == static_cast<Index>(kind_) && bits[1] == std::ssize(group.params), "optimizer",
            "the state is of another kind of optimiser, or of other parameters");
    group.nesterov = bits[2] != 0;
    bits += 3;
    for (double* value : real_settings(group)) *value = std::bit_cast<double>(*bits++);
    for (const Tensor& parameter : group.params) {
      const size_t position = states.size();
      const Index steps = *data_of<Index>(take(text(position, ".step"), {DType::Int64, {}}, true).to("cpu"));
      require(steps >= 0 && steps < max_elements, "optimizer", "the state has a step count of ", steps);
      states[&parameter.impl()] = {take(text(position, ".first_moment"), type_of(parameter), false),
                                   take(text(position, ".second_moment"), type_of(parameter), false), steps};
    }
  }
  if (!unused.empty())
    fail("optimizer", "the state has an unexpected '", unused.begin()->first, "'; it is another optimiser's");
  std::ranges::copy(groups, groups_.begin());
  states_ = std::move(states);
}

double clip_grad_norm_(const Tensors& parameters, double max_norm) {
  require(max_norm > 0, "clip_grad_norm_", "max_norm must be positive, got ", max_norm);
  const double norm = gradient_norm(parameters);
  const double scale = clip_scale(norm, max_norm);
  for (Tensor parameter : parameters) {
    if (scale < 1 && takes_step(parameter)) parameter.set_grad(parameter.grad() * scale);
  }
  return norm;
}

void clip_grad_value_(const Tensors& parameters, double clip_value) {
  require(clip_value > 0, "clip_grad_value_", "clip_value must be positive, got ", clip_value);
  for (Tensor parameter : parameters) {
    if (takes_step(parameter)) parameter.set_grad(clamp(parameter.grad(), -clip_value, clip_value));
  }
}

}  // namespace hubel::optim
