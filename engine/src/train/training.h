#pragma once

#include <mutex>

#include "train/batches.h"
#include "train/checkpoint.h"
#include "train/feed.h"
#include "train/stepper.h"

namespace hubel {

/// Takes back the random numbers drawn while it lived, unless told to keep them.
class RandomRollback {
 public:
  RandomRollback() = default;
  RandomRollback(const RandomRollback&) = delete;
  RandomRollback& operator=(const RandomRollback&) = delete;
  ~RandomRollback() {
    if (!kept_) set_rng_state(state_);
  }
  void keep() { kept_ = true; }
  RandomState state() const { return state_; }

 private:
  RandomState state_ = get_rng_state();
  bool kept_ = false;
};

/// What a trainer holds, and what its calls share.
struct Training {
  Training(nn::Module& trained, optim::Optimizer& stepping, nn::ModulePtr measure, TrainerOptions given);

  /// Keeps other threads out, and waits for the steps so far.
  std::unique_lock<std::recursive_mutex> claim();
  Feed feed(const Data& data, Index batch_size, bool trains) const;
  /// Adds a batch to the totals of a mean over all batches, or for a loss that sums, of their sum.
  void add(const Stepper::Tally& tally, double& total, double& weight) const;
  Evaluation evaluate(Feed& data);

  /// All of the trainer's own state. The rest of the checkpoint is left empty.
  Checkpoint capture() const;
  /// Restores everything or nothing.
  void restore(const Checkpoint& checkpoint);
  /// Restores rank 0's checkpoint on the other ranks and gives it to them, if their settings agree.
  void follow_first_rank(Checkpoint& checkpoint);
  /// The same for the present state, unless that has been done.
  void join_ranks();

  nn::Module& network;
  optim::Optimizer& optimizer;
  nn::ModulePtr loss;
  const nn::Loss* known_loss;
  TrainerOptions options;
  Ranks ranks;
  BatchMaker batches;
  Stepper stepper;
  std::recursive_mutex mutex;
  bool ranks_agree = false;
};

/// One call of `Trainer::fit`.
std::vector<Epoch> run_epochs(Training& training, const Data& data, const FitOptions& options);

}  // namespace hubel
