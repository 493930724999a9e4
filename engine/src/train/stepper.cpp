#include "train/stepper.h"

#include <cmath>

#include "core/archive.h"
#include "core/random.h"
#include "graph/autodiff.h"
#include "graph/faults.h"
#include "graph/recorder.h"
#include "nn/access.h"

namespace hubel {
namespace {

bool is_finite(const Tensor& x) {
  return x.dtype() != DType::Float32 || std::ranges::all_of(x.to_vector(), [](float v) { return std::isfinite(v); });
}

bool are_labels_for(const Tensor& targets, const Tensor& scores) {
  Dims dims = dims_of(scores);
  if (dims.size() < 2 || dims[1] < 2) return false;
  dims.erase(dims.begin() + 1);
  return dims == dims_of(targets);
}

/// A kernel knows a sample only by its place in the batch.
template <class Body>
void naming_samples(const Stepper::Part& part, const Body& body) {
  try {
    body();
  } catch (const FaultError& error) {
    Fault fault = error.fault;
    if (fault.kind == Fault::Label && fault.sample < std::ssize(part.numbers))
      fault.sample = part.numbers[fault.sample];
    throw_fault(fault);
  }
}

[[noreturn]] void fail_step(const std::vector<Stepper::Part>& parts, float loss, Index number, Ranks& ranks) {
  const auto is_spoilt = [&](size_t input) {
    return ranks.any(std::ranges::any_of(parts, [&](const auto& part) { return !is_finite(part.batch[input]); }));
  };
  const char* const cause = is_spoilt(0)   ? "the inputs hold a NaN or an infinity"
                            : is_spoilt(1) ? "the targets hold a NaN or an infinity"
                            : number == 1
                                ? "check the weights and the inputs' scale, and any log, sqrt or division in forward"
                                : "the learning rate is probably too high; lower it, or set clip_grad_norm";
  fail("Trainer",
       !std::isfinite(loss) ? text("the loss is ", std::isnan(loss) ? "NaN" : "infinite")
                            : "a gradient or a running statistic is not finite",
       " at step ", number, ": ", cause, ". The step changed nothing");
}

}  // namespace

Stepper::Stepper(nn::Module& network, optim::Optimizer& optimizer, nn::Module& loss, const TrainerOptions& options,
                 Ranks& ranks)
    : network_(network),
      optimizer_(optimizer),
      loss_(loss),
      known_loss_(dynamic_cast<const nn::Loss*>(&loss)),
      schedule_(options.schedule != nullptr && options.schedule->per_batch() ? options.schedule : nullptr),
      clip_grad_norm_(options.clip_grad_norm),
      ranks_(ranks),
      sum_(ranks) {
  require(clip_grad_norm_.value_or(1) > 0, "Trainer", "clip_grad_norm must be positive, got ",
          clip_grad_norm_.value_or(1));
  require(!clip_grad_norm_ || optimizer.kind() != optim::Optimizer::Kind::Muon, "Trainer",
          "clip_grad_norm does not go with Muon, whose steps have a fixed size");
}

Device Stepper::device() const { return nn::device_for(network_); }

void Stepper::require_steps(Index count) const {
  if (schedule_ == nullptr) return;
  const Index left = schedule_->steps_left().value_or(count);
  require(left >= count, schedule_->to_string(), "has ", left, " steps left, but training needs ", count);
}

std::vector<Stepper::Trained> Stepper::add_gradients(Tensors& results) const {
  require(results[Loss].requires_grad(), "Trainer",
          "the loss depends on no trainable parameter; is the whole network frozen?");
  std::unordered_map<const Tensor::Impl*, Trained> known;
  for (size_t group = 0, position = 0; group < optimizer_.param_groups().size(); ++group) {
    for (const Tensor& parameter : optimizer_.param_groups()[group].params)
      known[&parameter.impl()] = {group, position++, parameter};
  }
  std::vector<Trained> trained;
  for (const auto& [leaf, gradient] : differentiate(results[Loss], {}, false)) {
    if (!known.contains(&leaf.impl())) continue;
    trained.push_back(known[&leaf.impl()]);
    results.push_back(gradient);
  }
  require(!trained.empty(), "Trainer",
          "the loss depends on none of the optimiser's parameters; make the optimiser from this network's");
  return trained;
}

std::shared_ptr<const Stepper::Compiled> Stepper::compile(const Tensors& batch, Purpose purpose) const {
  const GradMode gradients(purpose != Purpose::Measure);
  const DeviceScope scope(device());
  Recorder recorder(Recorder::Mode::Concrete);
  Tensors given;
  for (const Tensor& x : batch) given.push_back(recorder.add_input(type_of(x)));
  const Tensor& targets = given[1];
  Tensors values = network_.call({given[0]});
  require(!values.empty(), "Trainer", "the network returned no tensor");
  values.emplace_back();
  const auto loss_for = [&](const Tensor& wanted) {
    values.back() = wanted;
    const Tensors found = loss_.call(values);
    require(found.size() == 1 && type_of(found[0]).elements() == 1 && found[0].dtype() == DType::Float32, "Trainer",
            "the loss must give one value; use the reduction 'mean' or 'sum'");
    return found[0];
  };
  Tensors results{loss_for(targets)};
  if (given.size() > 2) results[Loss] = results[Loss] * given[3] + loss_for(given[2]) * (1 - given[3]);
  const bool has_labels = are_labels_for(targets, values[0]);
  // Probabilities as targets have no ignored labels and no class's weight: each sample counts once.
  results.push_back(known_loss_ != nullptr && has_labels ? as_float(known_loss_->batch_weight(targets))
                                                         : scalar(static_cast<double>(dims_of(targets)[0])));
  std::vector<Trained> trained;
  if (purpose == Purpose::PartOfStep && !sums()) results[Loss] = results[Loss] * results[Weight].detach();
  if (purpose != Purpose::Measure) {
    trained = add_gradients(results);
  } else if (has_labels) {
    results.push_back(argmax(values[0], 1));
  }
  return std::make_shared<const Compiled>(recorder.finish(results), trained, has_labels ? dims_of(values[0])[1] : 0);
}

std::shared_ptr<const Stepper::Compiled> Stepper::compiled_for(const Tensors& batch, Purpose purpose) {
  require(!is_tracing(), "Trainer", "cannot run inside a module that is being traced");
  if (device() != workspace_.arena.device()) settle();
  if (nn::ModuleAccess::device(loss_).value_or(device()) != device()) loss_.to(device_name(device()));
  start_key(key_, batch);
  key_.push_back(static_cast<int>(purpose) + 4 * static_cast<int>(device()));
  nn::ModuleAccess::sign(network_, key_);
  nn::ModuleAccess::sign(loss_, key_);
  for (const optim::ParamGroup& group : optimizer_.param_groups()) {
    for (const Tensor& parameter : group.params) {
      key_.push_back(reinterpret_cast<std::intptr_t>(&parameter.impl()) + (parameter.requires_grad() ? 1 : 0) +
                     2 * static_cast<int>(device_of(parameter)));
    }
  }
  return plans_.find_or_build(key_, [&] { return compile(batch, purpose); });
}

void Stepper::list_updates(const Compiled& compiled, optim::Step& update) {
  commit_.updates.clear();
  for (const Trained& trained : compiled.trained)
    commit_.updates.push_back(update.include(optimizer_.param_groups()[trained.group], trained.parameter));
  commit_.norm_limit = clip_grad_norm_.value_or(Commit().norm_limit);
}

void Stepper::prepare(const Compiled& compiled, const Tensors& batch, optim::Step& update) {
  list_updates(compiled, update);
  compiled.plan.bind(batch, workspace_, &commit_.statistics);
  for (size_t i = 0; i < commit_.updates.size(); ++i)
    commit_.updates[i].gradient = compiled.plan.output_address(workspace_, Gradients + i);
  commit_.loss = compiled.plan.output_address(workspace_, Loss);
  commit_.weight = compiled.plan.output_address(workspace_, Weight);
}

void Stepper::run_in_parts(const std::vector<Part>& parts, std::shared_ptr<const Compiled> compiled,
                           optim::Step& update) {
  const auto signature = [](const Compiled& of) {
    Dims sizes;
    for (const Trained& trained : of.trained) sizes.push_back(static_cast<Index>(trained.position));
    for (const auto& [target, value] : of.plan.updates()) sizes.push_back(-type_of(target).bytes());
    return crc32({reinterpret_cast<const char*>(sizes.data()), sizes.size() * sizeof(Index)});
  };
  const char* const uneven =
      "forward must use the same parameters on each rank and for each accumulated batch; use hb.rand for random "
      "choices";
  const NoGrad no_grad;
  const RandomState random = get_rng_state();
  const std::uint32_t expected = signature(*compiled);
  ranks_.require_same(expected, uneven);
  list_updates(*compiled, update);
  sum_.begin(commit_, device());
  for (const Part& part : parts) {
    if (&part != &parts.front()) compiled = compiled_for(part.batch, Purpose::PartOfStep);
    require(signature(*compiled) == expected, "Trainer", uneven);
    set_rng_state(random);
    const PartOfBatch drawing(part.first, dims_of(part.batch[0])[0]);
    compiled->plan.bind(part.batch, workspace_, &commit_.statistics);
    naming_samples(part, [&] { sum_.add(compiled->plan, workspace_, commit_, part.share, &part == &parts.back()); });
  }
  sum_.finish(commit_, !sums());
  update.orthogonalise(commit_);
  workspace_.queue->run({}, &commit_, nullptr);
}

void Stepper::undo(const Started& step) {
  step.update.undo();
  set_rng_state(step.random);
  if (schedule_ != nullptr) schedule_->state = step.schedule;
  steps = step.steps;
}

void Stepper::start(std::vector<Part> parts, RandomState random, Report report) {
  require_steps(1);
  const bool is_whole = parts.size() == 1 && ranks_.size() == 1;
  // This may settle earlier steps, so it comes before this one's record of how things stand.
  const auto compiled = compiled_for(parts[0].batch, is_whole ? Purpose::Step : Purpose::PartOfStep);
  Started step{std::move(parts), std::move(report), optim::Step(optimizer_), random, {}, steps};
  if (schedule_ != nullptr) step.schedule = schedule_->state;
  try {
    if (is_whole && optimizer_.kind() == optim::Optimizer::Kind::Muon) {
      prepare(*compiled, step.parts[0].batch, step.update);
      naming_samples(step.parts[0], [&] { compiled->plan.run(workspace_); });
      step.update.orthogonalise(commit_);
      workspace_.queue->run({}, &commit_, nullptr);
    } else if (is_whole) {
      prepare(*compiled, step.parts[0].batch, step.update);
      naming_samples(step.parts[0], [&] { compiled->plan.run(workspace_, &commit_); });
    } else {
      run_in_parts(step.parts, compiled, step.update);
    }
  } catch (...) {
    undo(step);
    throw;
  }
  started_.push_back(std::move(step));
  ++steps;
  if (schedule_ != nullptr) schedule_->step();
}

void Stepper::settle(bool all) {
  while (!started_.empty() && (all || started_.size() > workspace_.queue->lead())) {
    const Started step = std::move(started_.front());
    started_.pop_front();
    Outcome outcome;
    try {
      naming_samples(step.parts[0], [&] { outcome = workspace_.queue->collect(); });
      if (!outcome.applied) fail_step(step.parts, outcome.loss, step.steps + 1, ranks_);
    } catch (...) {
      for (; !started_.empty(); started_.pop_back()) undo(started_.back());
      undo(step);
      throw;
    }
    step.report({outcome.loss, outcome.weight});
  }
}

Stepper::Tally Stepper::measure(const Part& part, Scores& scores) {
  const Tensors& batch = part.batch;
  const auto compiled = compiled_for(batch, Purpose::Measure);
  compiled->plan.bind(batch, workspace_);
  naming_samples(part, [&] { compiled->plan.run(workspace_); });
  const Tensors results = compiled->plan.outputs(workspace_, Device::Cpu);
  if (compiled->classes > 0) {
    scores.add(results.back(), batch[1], compiled->classes,
               known_loss_ != nullptr ? known_loss_->ignored_label() : std::nullopt);
  }
  return {results[Loss].item(), results[Weight].item()};
}

Profile Stepper::profile(const Tensors& batch, int repeats) {
  const auto compiled = compiled_for(batch, Purpose::Step);
  Ranks alone(nullptr);
  const NamedTensors moments = optimizer_.state_dict();
  Tensors weights;
  for (const Trained& trained : compiled->trained) weights.push_back(snapshot(trained.parameter));
  const std::shared_ptr<void> restore(nullptr, [&](void*) {
    for (size_t i = 0; i < weights.size(); ++i) Tensor(compiled->trained[i].parameter).copy_(weights[i]);
    optimizer_.load_state_dict(moments);
  });
  const auto step = [&](std::vector<double>* times) {
    optim::Step update(optimizer_);
    prepare(*compiled, batch, update);
    commit_.statistics.clear();
    commit_.norm_limit = 0;
    compiled->plan.run(workspace_, &commit_, times);
    const Outcome outcome = workspace_.queue->collect();
    if (!outcome.applied) fail_step({{batch}}, outcome.loss, 1, alone);
  };
  Profile rows = compiled->plan.describe();
  for (const char* name : {"gradient norm", "optimiser"}) rows.rows.push_back({"", name, {}, 0, 0});
  return time_rows(rows, repeats, step);
}

}  // namespace hubel
