#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>

#include "graph/backend.h"
#include "hubel/profile.h"

namespace hubel {

/// The memory for one run at a time, of any plan.
struct Workspace {
  Buffer arena;
  std::vector<void*> buffers;
};

/// Runs `work`, and appends its duration to `milliseconds` unless that is null.
template <class Work>
void timed(std::vector<double>* milliseconds, const Work& work) {
  using Clock = std::chrono::steady_clock;
  const auto start = milliseconds != nullptr ? Clock::now() : Clock::time_point();
  work();
  if (milliseconds != nullptr)
    milliseconds->push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
}

/// A concrete graph, compiled: fused into kernels, with its values placed in one arena. It does
/// not change once built, so threads with a workspace each may share it.
class Plan {
 public:
  /// `constant_sources` promises that the graph's outside tensors never change.
  Plan(Graph graph, bool constant_sources);
  // Its kernels point into its graph.
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// The inputs must have the types that the graph was recorded with. If `milliseconds` is given,
  /// each kernel's time is appended to it.
  void run(std::span<const Tensor> inputs, Workspace& workspace, std::vector<double>* milliseconds = nullptr) const;

  /// An output of the last run, valid until the workspace is used again.
  std::span<const float> output_values(const Workspace& workspace, size_t output) const;
  /// Copies of the last run's outputs.
  Tensors outputs(const Workspace& workspace) const;

  /// A run only computes the new values of running statistics and the like. These read them, and
  /// write them to their tensors.
  bool has_updates() const { return !graph_.updates.empty(); }
  void list_float_updates(const Workspace& workspace, std::vector<std::span<const float>>& arrays) const;
  void commit_updates(const Workspace& workspace) const;

  /// Times each kernel over `repeats` calls of `run_once`, which passes its argument on to `run`.
  /// Times that it appends after the kernels' own belong to the `extra` rows.
  Profile profile(int repeats, const std::function<void(std::vector<double>*)>& run_once,
                  const std::vector<std::string>& extra = {}) const;

 private:
  struct Step {
    std::unique_ptr<Kernel> kernel;
    Index workspace_offset = 0;
    Job job;
  };
  void lay_out_memory();

  Graph graph_;
  std::vector<Step> steps_;
  /// (value, offset) in the arena, and (value, the value whose memory it shares).
  std::vector<std::pair<ValueId, Index>> placed_;
  std::vector<std::pair<ValueId, ValueId>> aliases_;
  ValueIds sources_;
  Index arena_bytes_ = 0;
};

}  // namespace hubel
