#pragma once

#include "plan/plan.h"
#include "train/ranks.h"

namespace hubel {

/// Adds up a step that runs in parts, in turn or on several ranks. The gradients lie in a few
/// buckets, and each starts for the other ranks as soon as the backward pass has filled it.
class GradientSum {
 public:
  /// A training plan's outputs. For a mean in parts, the loss and the gradients come multiplied by the weight.
  enum Output : std::uint8_t { Loss, Weight, Gradients };

  explicit GradientSum(const Ranks& ranks) : ranks_(ranks) {}

  /// Starts a step with this commit's updates.
  void begin(const Commit& commit, Device device);
  /// Runs a bound plan. `share` is its part of the step's samples, and weighs its new statistics.
  void add(const Plan& plan, Workspace& workspace, const Commit& commit, double share, bool last);
  /// Points the commit at the totals, which a mean divides by the total weight.
  void finish(Commit& commit, bool is_mean);

 private:
  struct Piece {
    const void* from;
    Index floats;
  };
  struct Bucket {
    /// Of the commit's updates.
    Range updates;
    Tensor total = {};
  };
  void collect(Tensor& total, const std::vector<Piece>& pieces, double factor, bool last) const;

  const Ranks& ranks_;
  Device device_ = Device::Cpu;
  std::vector<Bucket> buckets_;
  Tensor statistics_, loss_, weight_;
};

}  // namespace hubel
