#pragma once

#include <functional>
#include <optional>

#include "hubel/collective.h"
#include "hubel/data.h"
#include "hubel/image.h"
#include "hubel/losses.h"
#include "hubel/profile.h"
#include "hubel/schedules.h"
#include "hubel/scores.h"

namespace hubel {

struct TrainerOptions {
  Preprocess preprocess;
  Augment augment;
  /// Must outlive the trainer.
  optim::LRScheduler* schedule = nullptr;
  /// Limits the joint L2 norm of the gradients.
  std::optional<double> clip_grad_norm;
  /// Makes the trainer one rank of a data-parallel run, and must outlive it. Every rank makes the same
  /// calls with the same data, starts from rank 0's state, and computes its share of each batch.
  Collective* collective = nullptr;
};

struct Epoch {
  /// Counted from 1.
  std::int64_t number = 0;
  double loss = 0;
  /// The first group's rate at the epoch's last step.
  double lr = 0;
  double seconds = 0;
  std::optional<Evaluation> validation;
};

struct Progress {
  /// The epoch counts from 1, and `batch` is how many of its steps are done. `batches` is 0 for a
  /// stream that makes its own.
  std::int64_t epoch = 0, batch = 0, batches = 0;
  /// Over the epoch so far. A GPU may be up to two steps behind.
  double loss = 0;
  /// In this step, on all ranks together.
  std::int64_t samples = 0;
};

struct FitOptions {
  std::int64_t epochs = 1, batch_size = 32;
  std::optional<Data> validation;
  bool shuffle = true;
  /// A folder, or empty. The run is saved there after each epoch and when it is interrupted, and
  /// goes on from what it finds there, bit for bit.
  std::string checkpoint;
  /// Makes the classes take turns, so that each batch has equally many of each. Rare ones repeat.
  bool balanced = false;
  /// Called after each step and each epoch. Returning false, or throwing, interrupts the run.
  std::function<bool(const Progress&)> on_step;
  std::function<bool(const Epoch&)> on_epoch;
  /// Called first, with the epochs that a checkpoint holds and the steps that it is into the next.
  std::function<void(const std::vector<Epoch>&, std::int64_t steps)> on_start = {};

  /// Takes one step for this many batches, as for one batch that much larger.
  std::int64_t accumulate = 1;
  /// Above 0, the decay of a moving average of the weights. Validation measures the average, and the
  /// network ends with it.
  double average = 0;
  /// Whether the network ends with the weights of the best epoch.
  bool keep_best = false;
  /// Stops after this many epochs that are no better than the best.
  std::optional<std::int64_t> patience = {};
  /// What is best on the validation data: "loss", "accuracy", "mean_iou", or "auto" for the
  /// accuracy if there is one. The lower loss breaks a tie.
  std::string watch = "auto";
  /// A long epoch is also saved this often.
  double checkpoint_seconds = 300;
  /// Further (name, value) pairs in which a checkpoint must agree with this run.
  std::vector<std::pair<std::string, std::string>> settings = {};
};

/// Trains a network by plans: forward pass, loss and gradients compiled into fused kernels. It
/// refers to the network and the optimiser, which must outlive it. One thread uses it at a time.
/// It computes on the network's device, and brings the data and the loss there.
class HUBEL_API Trainer {
 public:
  /// `loss` takes the network's outputs followed by the target, and gives one value.
  Trainer(nn::Module& network, optim::Optimizer& optimizer, nn::ModulePtr loss = nn::CrossEntropyLoss(),
          TrainerOptions options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// One update, in the network's present mode. Gives the loss before it. A step that throws, as
  /// on a loss that is not finite, changes nothing. It neither reads nor sets `grad`.
  Tensor step(const Tensor& inputs, const Tensor& targets);
  /// Puts the network in training mode unless it is, and gives the finished epochs. A last batch
  /// of one sample joins the batch before it.
  std::vector<Epoch> fit(const Data& train, const FitOptions& options);
  /// Measures in evaluation mode, and changes nothing.
  Evaluation evaluate(const Data& data, std::int64_t batch_size = 100);
  /// Times each kernel of a step, and changes nothing.
  Profile profile(const Tensor& inputs, const Tensor& targets, int repeats = 10);

  /// How many batches `fit` makes per epoch.
  static std::int64_t batches_per_epoch(std::int64_t samples, std::int64_t batch_size);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace hubel
