#pragma once

#include "core/shape.h"
#include "hubel/runtime.h"
#include "hubel/trainer.h"

namespace hubel {

/// How far a run has come.
struct RunPosition {
  std::vector<Epoch> epochs;
  /// Fixes each epoch's order and augmentation.
  std::uint64_t data_key = 0;
  /// In the epoch that is under way: batches done, and its totals.
  Index batch = 0;
  double loss = 0, weight = 0, seconds = 0, lr = 0;
};

/// All that a run needs to go on as if it had never stopped.
struct Checkpoint {
  /// What must be the same for a run to go on, as (name, value) pairs.
  std::vector<std::pair<std::string, std::string>> settings;
  RunPosition position;
  Index steps = 0;
  RandomState random;
  optim::LRScheduler::State schedule;
  NamedTensors network, loss, optimizer;
};

void save_checkpoint(const std::string& folder, Checkpoint checkpoint);
/// Nothing if the folder holds none. Throws if its settings differ, naming the difference.
std::optional<Checkpoint> load_checkpoint(const std::string& folder,
                                          const std::vector<std::pair<std::string, std::string>>& settings);

}  // namespace hubel
