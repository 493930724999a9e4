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

/// What must be the same for a run to go on, as (name, value) pairs.
using RunSettings = std::vector<std::pair<std::string, std::string>>;

/// All that a run needs to go on as if it had never stopped.
struct Checkpoint {
  RunSettings settings;
  RunPosition position;
  Index steps = 0;
  RandomState random;
  optim::LRScheduler::State schedule;
  NamedTensors network, loss, optimizer;
  /// Empty unless the run keeps them.
  NamedTensors average = {}, best = {};
};

std::string to_bytes(Checkpoint checkpoint);
/// `name` stands for the bytes in errors.
Checkpoint checkpoint_from(std::string_view bytes, const std::string& name);
/// Such as "batch size was 16, and is now 32"; empty if all settings that both have are equal.
std::string difference(const RunSettings& saved, const RunSettings& now, const char* verb, const char* contrast);

void save_checkpoint(const std::string& folder, Checkpoint checkpoint);
/// Nothing if the folder holds none. Throws if its settings differ, naming the difference.
std::optional<Checkpoint> load_checkpoint(const std::string& folder, const RunSettings& settings);

}  // namespace hubel
