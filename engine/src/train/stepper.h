#pragma once

#include <deque>

#include "hubel/runtime.h"
#include "hubel/trainer.h"
#include "plan/cache.h"
#include "plan/plan.h"
#include "train/gradient_sum.h"
#include "train/optimizer_step.h"

namespace hubel {

/// Builds and runs the plans for one batch, of training or of evaluation. A GPU may be a few steps
/// behind the host, so a step is started now and settled later.
class Stepper {
 public:
  Stepper(nn::Module& network, optim::Optimizer& optimizer, nn::Module& loss, const TrainerOptions& options,
          Ranks& ranks);

  /// What a batch adds to a data set's totals.
  struct Tally {
    double loss = 0, weight = 0;
  };
  using Report = std::function<void(const Tally&)>;
  /// What this rank runs at once.
  struct Part {
    /// As `BatchMaker::make` gives them.
    Tensors batch;
    /// Its first place among the step's samples, and its share of them.
    Index first = 0;
    double share = 1;
    /// The samples' numbers in their data set, for errors.
    Dims numbers = {};
  };

  /// `report` hears of the step once it has succeeded. `random` is the state to go back to if it fails.
  void start(std::vector<Part> parts, RandomState random, Report report);
  /// Waits for all started steps, or for all that the device may not keep. The first one with a result
  /// that is not finite throws, and leaves everything as it was before that step.
  void settle(bool all = true);
  Index unsettled() const { return std::ssize(started_); }

  Tally measure(const Part& part, Scores& scores);
  Profile profile(const Tensors& batch, int repeats);
  Device device() const;
  /// Whether the losses of batches add up, instead of being averaged by their weights.
  bool sums() const { return known_loss_ != nullptr && known_loss_->reduction() == "sum"; }
  /// Throws unless the schedule allows this many more steps.
  void require_steps(Index count) const;

  /// The steps started so far.
  Index steps = 0;

 private:
  /// The plan's outputs: these two, then the gradients or else the predicted labels.
  using enum GradientSum::Output;
  enum class Purpose : std::uint8_t { Measure, Step, PartOfStep };
  struct Trained {
    /// Its group, and its place among all of the optimiser's parameters.
    size_t group, position;
    Tensor parameter;
  };
  struct Compiled {
    Compiled(Graph graph, std::vector<Trained> parameters, Index class_count)
        : plan(std::move(graph), false), trained(std::move(parameters)), classes(class_count) {}
    Plan plan;
    std::vector<Trained> trained;
    /// 0 unless the targets are class labels.
    Index classes;
  };
  struct Started {
    std::vector<Part> parts;
    Report report;
    /// How things stood before it.
    optim::Step update;
    RandomState random;
    optim::LRScheduler::State schedule;
    Index steps;
  };

  std::shared_ptr<const Compiled> compiled_for(const Tensors& batch, Purpose purpose);
  std::shared_ptr<const Compiled> compile(const Tensors& batch, Purpose purpose) const;
  std::vector<Trained> add_gradients(Tensors& results) const;
  /// A tensor that shares its storage moves when it is first written to, so this comes before binding.
  void list_updates(const Compiled& compiled, optim::Step& update);
  /// Binds the plan to the workspace, and describes the end of its step in `commit_`.
  void prepare(const Compiled& compiled, const Tensors& batch, optim::Step& update);
  /// `compiled` is for the first part.
  void run_in_parts(const std::vector<Part>& parts, std::shared_ptr<const Compiled> compiled, optim::Step& update);
  void undo(const Started& step);

  nn::Module& network_;
  optim::Optimizer& optimizer_;
  nn::Module& loss_;
  const nn::Loss* known_loss_;
  optim::LRScheduler* schedule_;
  std::optional<double> clip_grad_norm_;
  Ranks& ranks_;
  GradientSum sum_;
  PlanCache<Compiled> plans_;
  PlanKey key_;
  Workspace workspace_;
  Commit commit_;
  std::deque<Started> started_;
};

}  // namespace hubel
