#include "train/stepper.h"

#include <cmath>
#include <unordered_set>

#include "graph/autodiff.h"
#include "graph/recorder.h"
#include "nn/access.h"
#include "train/gradients.h"

namespace hubel {
namespace {

bool is_finite(const Tensor& x) {
  if (x.dtype() != DType::Float32) return true;
  return std::ranges::all_of(std::span(data_of(x), type_of(x).elements()),
                             [](float value) { return std::isfinite(value); });
}

bool are_labels_for(const Tensor& targets, const Tensor& scores) {
  Dims dims = dims_of(scores);
  if (dims.size() < 2 || dims[1] < 2) return false;
  dims.erase(dims.begin() + 1);
  return dims == dims_of(targets);
}

}  // namespace

Stepper::Stepper(nn::Module& network, optim::Optimizer& optimizer, nn::Module& loss,
                 std::optional<double> clip_grad_norm)
    : network_(network),
      optimizer_(optimizer),
      loss_(loss),
      known_loss_(dynamic_cast<const nn::Loss*>(&loss)),
      clip_grad_norm_(clip_grad_norm) {
  require(clip_grad_norm.value_or(1) > 0, "Trainer", "clip_grad_norm must be positive, got ",
          clip_grad_norm.value_or(1));
}

std::shared_ptr<const Stepper::Compiled> Stepper::compile(const Dataset& batch, bool trains) const {
  const GradMode gradients(trains);
  Recorder recorder(Recorder::Mode::Concrete);
  const Tensor inputs = recorder.add_input(type_of(batch.inputs));
  const Tensor targets = recorder.add_input(type_of(batch.targets));
  Tensors values = network_.call({inputs});
  require(!values.empty(), "Trainer", "the network returned no tensor");
  values.push_back(targets);
  Tensors results = loss_.call(values);
  require(results.size() == 1 && type_of(results[0]).elements() == 1 && results[0].dtype() == DType::Float32, "Trainer",
          "the loss must give one value; use the reduction 'mean' or 'sum'");
  const bool has_labels = are_labels_for(targets, values[0]);
  Tensors parameters;
  if (trains) {
    std::unordered_set<const Tensor::Impl*> optimised;
    for (const optim::ParamGroup& group : optimizer_.param_groups()) {
      for (const Tensor& parameter : group.params) optimised.insert(&parameter.impl());
    }
    require(results[0].requires_grad(), "Trainer",
            "the loss depends on no trainable parameter; is the whole network frozen?");
    for (const auto& [leaf, gradient] : differentiate(results[0], {}, false)) {
      if (!optimised.contains(&leaf.impl())) continue;
      parameters.push_back(leaf);
      results.push_back(gradient);
    }
    require(!parameters.empty(), "Trainer",
            "the loss depends on none of the optimiser's parameters; make the optimiser from this network's");
  } else if (has_labels) {
    results.push_back(argmax(values[0], 1));
  }
  return std::make_shared<const Compiled>(recorder.finish(results), parameters, has_labels ? dims_of(values[0])[1] : 0);
}

std::shared_ptr<const Stepper::Compiled> Stepper::compiled_for(const Dataset& batch, bool trains) {
  require(!is_tracing(), "Trainer", "cannot run inside a module that is being traced");
  start_key(key_, std::array{batch.inputs, batch.targets});
  key_.push_back(trains ? 1 : 0);
  nn::ModuleAccess::sign(network_, key_);
  nn::ModuleAccess::sign(loss_, key_);
  for (const optim::ParamGroup& group : optimizer_.param_groups()) {
    for (const Tensor& parameter : group.params)
      key_.push_back(reinterpret_cast<std::intptr_t>(&parameter.impl()) + (parameter.requires_grad() ? 1 : 0));
  }
  return plans_.find_or_build(key_, [&] { return compile(batch, trains); });
}

Stepper::Tally Stepper::run(const Compiled& compiled, const Dataset& batch, std::vector<double>* milliseconds) {
  compiled.plan.run(std::array{batch.inputs, batch.targets}, workspace_, milliseconds);
  // Probabilities as targets have no ignored labels and no class's weight: each sample counts once.
  const bool weighs = known_loss_ != nullptr && compiled.classes > 0;
  return {compiled.plan.output_values(workspace_, 0)[0],
          weighs ? known_loss_->batch_weight(batch.targets) : static_cast<double>(dims_of(batch.targets)[0])};
}

double Stepper::check_results(const Compiled& compiled, const Dataset& batch, double loss, Index number) {
  std::vector<std::span<const float>> arrays;
  arrays.reserve(compiled.parameters.size());
  for (size_t i = 0; i < compiled.parameters.size(); ++i)
    arrays.push_back(compiled.plan.output_values(workspace_, i + 1));
  const double norm = std::sqrt(cpu_backend().squared_norm(arrays));
  arrays.clear();
  compiled.plan.list_float_updates(workspace_, arrays);
  // Adam squares the gradient, which must not overflow either.
  constexpr double largest_norm = 1e19;
  if (std::isfinite(loss) && norm < largest_norm && std::isfinite(cpu_backend().squared_norm(arrays))) {
    return clip_grad_norm_ ? clip_scale(norm, *clip_grad_norm_) : 1;
  }
  const char* const cause = !is_finite(batch.inputs)    ? "the inputs hold a NaN or an infinity"
                            : !is_finite(batch.targets) ? "the targets hold a NaN or an infinity"
                            : number == 1
                                ? "check the weights and the inputs' scale, and any log, sqrt or division in forward"
                                : "the learning rate is probably too high; lower it, or set clip_grad_norm";
  fail("Trainer",
       !std::isfinite(loss) ? text("the loss is ", std::isnan(loss) ? "NaN" : "infinite")
                            : "a gradient or a running statistic is not finite",
       " at step ", number, ": ", cause, ". The step changed nothing");
}

void Stepper::update(const Compiled& compiled, double scale) {
  std::unordered_map<const Tensor::Impl*, const float*> gradients;
  for (size_t i = 0; i < compiled.parameters.size(); ++i) {
    gradients[&compiled.parameters[i].impl()] = compiled.plan.output_values(workspace_, i + 1).data();
  }
  optimizer_.apply(gradients, scale);
}

Stepper::Tally Stepper::train(const Dataset& batch, Index number) {
  const auto compiled = compiled_for(batch, true);
  const Tally tally = run(*compiled, batch);
  update(*compiled, check_results(*compiled, batch, tally.loss, number));
  compiled->plan.commit_updates(workspace_);
  return tally;
}

Stepper::Tally Stepper::measure(const Dataset& batch, Scores& scores) {
  const auto compiled = compiled_for(batch, false);
  Tally tally = run(*compiled, batch);
  if (compiled->classes > 0) {
    scores.add(compiled->plan.outputs(workspace_)[1], batch.targets, compiled->classes,
               known_loss_ != nullptr ? known_loss_->ignored_label() : std::nullopt);
  }
  return tally;
}

Profile Stepper::profile(const Dataset& batch, int repeats) {
  const auto compiled = compiled_for(batch, true);
  const NamedTensors moments = optimizer_.state_dict();
  Tensors weights;
  for (const Tensor& parameter : compiled->parameters) weights.push_back(snapshot(parameter));
  const std::shared_ptr<void> restore(nullptr, [&](void*) {
    for (size_t i = 0; i < weights.size(); ++i) Tensor(compiled->parameters[i]).copy_(weights[i]);
    optimizer_.load_state_dict(moments);
  });
  const auto step = [&](std::vector<double>* times) {
    const double loss = run(*compiled, batch, times).loss;
    timed(times, [&] { check_results(*compiled, batch, loss, 1); });
    timed(times, [&] { update(*compiled, 0); });
  };
  return compiled->plan.profile(repeats, step, {"gradient norm", "optimiser"});
}

}  // namespace hubel
