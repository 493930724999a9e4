#include "hubel/schedules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/fail.h"

namespace hubel::optim {
namespace {

std::vector<double> rates_of(const Optimizer& optimizer) {
  std::vector<double> rates;
  for (const ParamGroup& group : optimizer.param_groups()) rates.push_back(group.lr);
  return rates;
}

std::string rates_text(const std::vector<double>& rates) {
  std::vector<std::string> items;
  items.reserve(rates.size());
  for (const double rate : rates) items.push_back(text(rate));
  return "[" + join(items) + "]";
}

/// From 0 to 1 along half a cosine.
double eased(double progress) { return (1 - std::cos(std::numbers::pi * progress)) / 2; }

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer, std::string description)
    : optimizer_(optimizer), description_(std::move(description)) {}
LRScheduler::~LRScheduler() = default;

void LRScheduler::step(std::optional<double> metric) {
  require(steps_left().value_or(1) > 0, description_, "has taken all its steps");
  ++state.steps;
  try {
    advance(metric);
  } catch (...) {
    --state.steps;
    throw;
  }
}

void LRScheduler::scale_rates(double factor) {
  for (size_t i = 0; i < optimizer_.param_groups().size(); ++i) optimizer_.param_group(i).lr *= factor;
}

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma)
    : LRScheduler(optimizer, text("StepLR(lr=", rates_text(rates_of(optimizer)), ", step_size=", step_size,
                                  ", gamma=", gamma, ")")),
      step_size_(step_size),
      gamma_(gamma) {
  require(step_size >= 1 && gamma > 0, to_string(), "step_size and gamma must be positive");
}

void StepLR::advance(std::optional<double> /*metric*/) { scale_rates(state.steps % step_size_ == 0 ? gamma_ : 1); }

MultiStepLR::MultiStepLR(Optimizer& optimizer, std::vector<std::int64_t> milestones, double gamma)
    : LRScheduler(optimizer, text("MultiStepLR(lr=", rates_text(rates_of(optimizer)), ", milestones=", milestones,
                                  ", gamma=", gamma, ")")),
      milestones_(std::move(milestones)),
      gamma_(gamma) {
  require(gamma > 0, to_string(), "gamma must be positive");
  MultiStepLR::advance({});
}

void MultiStepLR::advance(std::optional<double> /*metric*/) {
  scale_rates(std::pow(gamma_, std::ranges::count(milestones_, state.steps)));
}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t T_max, double eta_min)
    : LRScheduler(optimizer, text("CosineAnnealingLR(lr=", rates_text(rates_of(optimizer)), ", T_max=", T_max,
                                  ", eta_min=", eta_min, ")")),
      first_rates_(rates_of(optimizer)),
      period_(T_max),
      eta_min_(eta_min) {
  require(T_max >= 1 && eta_min >= 0, to_string(), "T_max must be positive, and eta_min at least 0");
}

void CosineAnnealingLR::advance(std::optional<double> /*metric*/) {
  // A group that was added later starts from the rate that it came with.
  const std::vector<double> rates = rates_of(optimizer());
  first_rates_.insert(first_rates_.end(), rates.begin() + std::ssize(first_rates_), rates.end());
  const double progress = eased(static_cast<double>(state.steps) / static_cast<double>(period_));
  for (size_t i = 0; i < rates.size(); ++i)
    optimizer().param_group(i).lr = std::lerp(first_rates_[i], eta_min_, progress);
}

OneCycleLR::OneCycleLR(Optimizer& optimizer, std::vector<double> max_lr, std::int64_t total_steps, double pct_start,
                       const std::string& anneal_strategy, bool cycle_momentum, double base_momentum,
                       double max_momentum, double div_factor, double final_div_factor)
    : LRScheduler(optimizer,
                  text("OneCycleLR(max_lr=", rates_text(max_lr), ", total_steps=", total_steps,
                       ", pct_start=", pct_start, ", anneal_strategy='", anneal_strategy, "', ",
                       cycle_momentum ? text("base_momentum=", base_momentum, ", max_momentum=", max_momentum)
                                      : "cycle_momentum=False",
                       ", div_factor=", div_factor, ", final_div_factor=", final_div_factor, ")")),
      max_lr_(std::move(max_lr)),
      total_steps_(total_steps),
      pct_start_(pct_start),
      base_momentum_(base_momentum),
      max_momentum_(max_momentum),
      div_factor_(div_factor),
      final_div_factor_(final_div_factor),
      linear_(anneal_strategy == "linear"),
      cycle_momentum_(cycle_momentum) {
  require(linear_ || anneal_strategy == "cos", to_string(), "anneal_strategy must be 'cos' or 'linear'");
  require(total_steps >= 1 && div_factor > 0 && final_div_factor > 0, to_string(),
          "total_steps and both factors must be positive");
  require(pct_start >= 0 && pct_start <= 1, to_string(), "pct_start must be from 0 to 1");
  advance({});
}

void OneCycleLR::advance(std::optional<double> /*metric*/) {
  const size_t groups = optimizer().param_groups().size();
  require(max_lr_.size() == 1 || max_lr_.size() == groups, to_string(), "expected one max_lr, or one for each of ",
          groups, " groups");
  const auto last = static_cast<double>(total_steps_ - 1);
  const double now = std::min(static_cast<double>(state.steps), last);
  const double peak = pct_start_ * static_cast<double>(total_steps_) - 1;
  const bool rising = now <= peak;
  double height = rising ? (peak > 0 ? now / peak : 1) : (last - now) / (last - peak);
  if (!linear_) height = eased(height);
  const double lowest = rising ? 1 / div_factor_ : 1 / (div_factor_ * final_div_factor_);
  for (size_t i = 0; i < groups; ++i) {
    ParamGroup& group = optimizer().param_group(i);
    group.lr = max_lr_[i % max_lr_.size()] * std::lerp(lowest, 1.0, height);
    double& momentum = optimizer().is_adaptive() ? group.betas.first : group.momentum;
    if (cycle_momentum_) momentum = std::lerp(max_momentum_, base_momentum_, height);
  }
}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const std::string& mode, double factor,
                                     std::int64_t patience, double threshold, std::int64_t cooldown, double min_lr)
    : LRScheduler(optimizer, text("ReduceLROnPlateau(lr=", rates_text(rates_of(optimizer)), ", mode='", mode,
                                  "', factor=", factor, ", patience=", patience, ", threshold=", threshold,
                                  ", cooldown=", cooldown, ", min_lr=", min_lr, ")")),
      maximises_(mode == "max"),
      factor_(factor),
      threshold_(threshold),
      min_lr_(min_lr),
      patience_(patience),
      cooldown_(cooldown) {
  require(maximises_ || mode == "min", to_string(), "mode must be 'min' or 'max'");
  require(factor > 0 && factor < 1, to_string(), "factor must lie between 0 and 1");
  state.best = (maximises_ ? -1 : 1) * std::numeric_limits<double>::infinity();
}

void ReduceLROnPlateau::advance(std::optional<double> metric) {
  if (!metric) fail("ReduceLROnPlateau", "step needs the metric to watch");
  const bool improved = maximises_ ? *metric > state.best * (1 + threshold_) : *metric < state.best * (1 - threshold_);
  if (improved) state.best = *metric;
  state.bad_epochs = improved || state.cooldown > 0 ? 0 : state.bad_epochs + 1;
  state.cooldown = std::max<std::int64_t>(state.cooldown - 1, 0);
  if (state.bad_epochs <= patience_) return;
  for (size_t i = 0; i < optimizer().param_groups().size(); ++i) {
    double& rate = optimizer().param_group(i).lr;
    rate = std::min(rate, std::max(rate * factor_, min_lr_));
  }
  state.cooldown = cooldown_;
  state.bad_epochs = 0;
}

}  // namespace hubel::optim
