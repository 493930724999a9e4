#pragma once

#include "hubel/trainer.h"
#include "plan/cache.h"
#include "plan/plan.h"
#include "train/scores.h"

namespace hubel {

/// Builds and runs the plans for one batch, of training or of evaluation.
class Stepper {
 public:
  Stepper(nn::Module& network, optim::Optimizer& optimizer, nn::Module& loss, std::optional<double> clip_grad_norm);

  /// What a batch adds to a data set's totals.
  struct Tally {
    double loss = 0, weight = 0;
  };

  /// Changes weights and statistics only if all its results are finite. `number` is for errors.
  Tally train(const Dataset& batch, Index number);
  Tally measure(const Dataset& batch, Scores& scores);
  Profile profile(const Dataset& batch, int repeats);

 private:
  struct Compiled {
    Compiled(Graph graph, Tensors trained, Index class_count)
        : plan(std::move(graph), false), parameters(std::move(trained)), classes(class_count) {}
    Plan plan;
    /// The plan's outputs are the loss, then the gradients of these or else the predicted labels.
    Tensors parameters;
    /// 0 unless the targets are class labels.
    Index classes;
  };

  std::shared_ptr<const Compiled> compiled_for(const Dataset& batch, bool trains);
  std::shared_ptr<const Compiled> compile(const Dataset& batch, bool trains) const;
  Tally run(const Compiled& compiled, const Dataset& batch, std::vector<double>* milliseconds = nullptr);
  /// Gives the factor that clips the gradients.
  double check_results(const Compiled& compiled, const Dataset& batch, double loss, Index number);
  void update(const Compiled& compiled, double scale);

  nn::Module& network_;
  optim::Optimizer& optimizer_;
  nn::Module& loss_;
  const nn::Loss* known_loss_;
  std::optional<double> clip_grad_norm_;
  PlanCache<Compiled> plans_;
  PlanKey key_;
  Workspace workspace_;
};

}  // namespace hubel
