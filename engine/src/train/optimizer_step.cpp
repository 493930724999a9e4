#include "train/optimizer_step.h"

#include <cmath>

#include "core/tensor_impl.h"
#include "hubel/ops.h"

namespace hubel::optim {
namespace {

float* moment(Tensor& state, const Tensor& parameter) {
  const DeviceScope scope(device_of(parameter));
  if (!state.defined()) state = zeros(to_shape(dims_of(parameter)));
  if (device_of(state) != device_of(parameter)) state = snapshot(state, device_of(parameter));
  return static_cast<float*>(raw_mutable_data(state));
}

/// By Newton-Schulz iterations with Jordan's coefficients, which bring the singular values near 1 quickly.
Tensor orthogonalised(const Tensor& matrix, Index iterations, double eps) {
  const bool is_tall = dims_of(matrix)[0] > dims_of(matrix)[1];
  Tensor x = is_tall ? transpose(matrix, 0, 1) : matrix;
  x = x / clamp(sqrt(sum(x * x)), eps, {});
  for (Index i = 0; i < iterations; ++i) {
    const Tensor gram = linear(x, x);
    x = x * 3.4445 + matmul(matmul(gram, gram) * 2.0315 - gram * 4.775, x);
  }
  return is_tall ? transpose(x, 0, 1) : x;
}

}  // namespace

Step::Step(Optimizer& optimizer) : optimizer_(&optimizer) {
  optimizer.check();
  for (const ParamGroup& group : optimizer.groups_) groups_.push_back({group.lr, group.momentum, group.betas.first});
}

Update Step::include(const ParamGroup& group, const Tensor& parameter) {
  const Optimizer::Kind kind = optimizer_->kind_;
  Optimizer::State& state = optimizer_->states_[&parameter.impl()];
  states_.emplace_back(&parameter.impl(), state);
  ++state.steps;
  const double rate = group.lr * parameter.lr_factor();
  const double decay = group.weight_decay * parameter.decay_factor();
  Update u;
  u.weight = static_cast<float*>(raw_mutable_data(parameter));
  u.count = type_of(parameter).elements();
  u.rate = static_cast<float>(rate);
  if (kind == Optimizer::Kind::Muon && group.ns_steps > 0 && parameter.ndim() >= 2) {
    const auto rows = static_cast<double>(dims_of(parameter)[0]);
    moment(state.first, parameter);
    matrices_.push_back({states_.size() - 1, state.first, group.momentum, group.eps, group.nesterov, group.ns_steps});
    u.shrink = static_cast<float>(1 - rate * decay);
    u.rate = static_cast<float>(rate * std::sqrt(std::max(1.0, rows * rows / static_cast<double>(u.count))));
    return u;
  }
  if (kind == Optimizer::Kind::AdamW) {
    u.shrink = static_cast<float>(1 - rate * decay);
  } else {
    u.decay = static_cast<float>(decay);
  }
  if (optimizer_->is_adaptive()) {
    const auto [first, second] = group.betas;
    u.first_moment = moment(state.first, parameter);
    u.second_moment = moment(state.second, parameter);
    u.first_keep = static_cast<float>(first);
    u.first_gain = static_cast<float>(1 - first);
    u.second_keep = static_cast<float>(second);
    u.second_gain = static_cast<float>(1 - second);
    u.rate = static_cast<float>(rate / (1 - std::pow(first, state.steps)));
    u.second_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(second, state.steps)));
    u.epsilon = static_cast<float>(group.eps);
  } else if (group.momentum != 0) {
    u.first_gain = static_cast<float>(state.first.defined() ? 1 - group.dampening : 1);
    u.first_moment = moment(state.first, parameter);
    u.first_keep = static_cast<float>(group.momentum);
    u.nesterov = group.nesterov;
  }
  return u;
}

void Step::orthogonalise(Commit& commit) {
  const NoGrad no_grad;
  for (const Matrix& m : matrices_) {
    Update& update = commit.updates[m.update];
    const Device device = device_of(m.momentum);
    const Index rows = dims_of(m.momentum)[0];
    // In storage order: the result does not depend on the order of the columns.
    const auto matrix_at = [&](const void* values) {
      Tensor matrix = uninitialised({DType::Float32, {rows, update.count / rows}}, device);
      copy_bytes(raw_mutable_data(matrix), device, values, device, type_of(matrix).bytes());
      return matrix;
    };
    const Tensor gradient = matrix_at(update.gradient);
    const Tensor momentum = matrix_at(raw_data(m.momentum)) * m.keep + gradient;
    const Tensor step = orthogonalised(m.nesterov ? momentum * m.keep + gradient : momentum, m.iterations, m.eps);
    update.gradient = static_cast<const float*>(raw_data(step));
    commit.statistics.push_back({raw_mutable_data(m.momentum), raw_data(momentum), type_of(momentum).bytes(), true});
    results_.insert(results_.end(), {momentum, step});
  }
}

void Step::undo() const {
  for (const auto& [parameter, state] : states_) optimizer_->states_[parameter] = state;
  for (size_t i = 0; i < groups_.size(); ++i) {
    ParamGroup& group = optimizer_->groups_[i];
    group.lr = groups_[i].lr;
    group.momentum = groups_[i].momentum;
    group.betas.first = groups_[i].first_beta;
  }
}

}  // namespace hubel::optim
