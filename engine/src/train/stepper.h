#pragma once

#include "hubel/trainer.h"
#include "plan/cache.h"
#include "plan/plan.h"

namespace hubel {

/// Builds and runs the plans for one batch, of training or of evaluation.
class Stepper {
 public:
  Stepper(nn::Module& network, optim::Optimizer& optimizer, nn::Module& loss, std::optional<double> clip_grad_norm);

  /// What a batch adds to a data set's totals.
  struct Tally {
    double loss = 0, weight = 0, correct = 0, labelled = 0;
  };

  /// Changes weights and statistics only if all its results are finite. `number` is for errors.
  Tally train(const Dataset& batch, Index number);
  Tally measure(const Dataset& batch);
  Profile profile(const Dataset& batch, int repeats);

 private:
  struct Compiled {
    Compiled(Graph graph, Tensors trained, bool labelled)
        : plan(std::move(graph), false), parameters(std::move(trained)), has_labels(labelled) {}
    Plan plan;
    /// The plan's outputs are the loss, then the gradients of these or else the predicted labels.
    Tensors parameters;
    bool has_labels;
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
