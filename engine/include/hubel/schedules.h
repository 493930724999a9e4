#pragma once

// Learning-rate schedules. Arguments, defaults and formulas follow PyTorch. A schedule refers to
// its optimiser, which must outlive it.

#include <optional>

#include "hubel/optim.h"

namespace hubel::optim {

class HUBEL_API LRScheduler {
 public:
  LRScheduler(const LRScheduler&) = delete;
  LRScheduler& operator=(const LRScheduler&) = delete;
  virtual ~LRScheduler();

  /// Sets the rates for the next epoch or batch. Only the plateau schedule reads `metric`.
  void step(std::optional<double> metric = {});
  /// Whether a `Trainer` steps it after every batch, instead of after every epoch.
  virtual bool per_batch() const { return false; }
  /// How many steps it can take, if there is an end.
  virtual std::optional<std::int64_t> steps_left() const { return {}; }
  /// Whether it wants a metric that grows, such as accuracy, instead of a loss.
  virtual bool maximises() const { return false; }

  Optimizer& optimizer() const { return optimizer_; }
  const std::string& to_string() const { return description_; }

  /// All that changes as it runs.
  struct State {
    std::int64_t steps = 0;
    /// For the plateau schedule.
    double best = 0;
    std::int64_t bad_epochs = 0, cooldown = 0;
  };
  State state;

 protected:
  LRScheduler(Optimizer& optimizer, std::string description);
  /// Called with `state.steps` already counting this step.
  virtual void advance(std::optional<double> metric) = 0;
  void scale_rates(double factor);

 private:
  Optimizer& optimizer_;
  std::string description_;
};

/// Multiplies the rates by `gamma` every `step_size` epochs.
class HUBEL_API StepLR : public LRScheduler {
 public:
  StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1);

 private:
  void advance(std::optional<double> metric) override;
  std::int64_t step_size_;
  double gamma_;
};

/// Multiplies the rates by `gamma` at each of the given epochs.
class HUBEL_API MultiStepLR : public LRScheduler {
 public:
  MultiStepLR(Optimizer& optimizer, std::vector<std::int64_t> milestones, double gamma = 0.1);

 private:
  void advance(std::optional<double> metric) override;
  std::vector<std::int64_t> milestones_;
  double gamma_;
};

/// Lowers the rates to `eta_min` along half a cosine of `T_max` epochs.
class HUBEL_API CosineAnnealingLR : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t T_max, double eta_min = 0);

 private:
  void advance(std::optional<double> metric) override;
  std::vector<double> first_rates_;
  std::int64_t period_;
  double eta_min_;
};

/// Raises the rates to `max_lr` and lowers them again over `total_steps` batches, while momentum
/// (for Adam, the first beta) does the opposite.
class HUBEL_API OneCycleLR : public LRScheduler {
 public:
  /// `max_lr` has one value for all groups, or one for each. `anneal_strategy` is "cos" or "linear".
  OneCycleLR(Optimizer& optimizer, std::vector<double> max_lr, std::int64_t total_steps, double pct_start = 0.3,
             const std::string& anneal_strategy = "cos", bool cycle_momentum = true, double base_momentum = 0.85,
             double max_momentum = 0.95, double div_factor = 25, double final_div_factor = 1e4);
  bool per_batch() const override { return true; }
  std::optional<std::int64_t> steps_left() const override { return total_steps_ - state.steps; }

 private:
  void advance(std::optional<double> metric) final;
  std::vector<double> max_lr_;
  std::int64_t total_steps_;
  double pct_start_, base_momentum_, max_momentum_, div_factor_, final_div_factor_;
  bool linear_, cycle_momentum_;
};

/// Multiplies the rates by `factor` once the metric has not improved for `patience` epochs.
class HUBEL_API ReduceLROnPlateau : public LRScheduler {
 public:
  /// `mode` is "min" or "max". `threshold` is the least relative change that counts.
  explicit ReduceLROnPlateau(Optimizer& optimizer, const std::string& mode = "min", double factor = 0.1,
                             std::int64_t patience = 10, double threshold = 1e-4, std::int64_t cooldown = 0,
                             double min_lr = 0);
  bool maximises() const override { return maximises_; }

 private:
  void advance(std::optional<double> metric) override;
  bool maximises_;
  double factor_, threshold_, min_lr_;
  std::int64_t patience_, cooldown_;
};

}  // namespace hubel::optim
