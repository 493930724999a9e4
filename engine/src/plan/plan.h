#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/threads.h"
#include "graph/backend.h"
#include "hubel/profile.h"

namespace hubel {

/// The memory for one run at a time, of any plan.
struct Workspace {
  Buffer arena;
  std::vector<void*> buffers;
  std::unique_ptr<Queue> queue;
};

/// A concrete graph, compiled: fused into kernels, with its values placed in one arena. It does
/// not change once built, so threads with a workspace each may share it.
class Plan {
 public:
  /// `constant_sources` promises that the graph's outside tensors never change.
  Plan(Graph graph, bool constant_sources);
  // Its kernels point into its graph.
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Prepares a run. The inputs must have the types that the graph was recorded with, and outlive the
  /// run's start. A run only computes the new values of running statistics and the like: `statistics`
  /// is filled with the copies that would store them.
  void bind(std::span<const Tensor> inputs, Workspace& workspace,
            std::vector<Commit::Statistic>* statistics = nullptr) const;
  /// As `Queue::run`.
  void run(Workspace& workspace, const Commit* commit = nullptr, std::vector<double>* milliseconds = nullptr) const;
  /// Runs some of the tasks, which must come in order.
  void run(Workspace& workspace, Range tasks) const;
  Index task_count() const { return std::ssize(tasks_); }
  /// How many tasks must have run for an output to be complete.
  Index tasks_for(size_t output) const { return tasks_for_[output]; }
  /// The outside tensors that a run computes new values for.
  const auto& updates() const { return graph_.updates; }

  /// Where an output lies on the device, until the workspace is bound again.
  const float* output_address(const Workspace& workspace, size_t output) const;
  /// Copies of the last run's outputs.
  Tensors outputs(const Workspace& workspace, Device device) const;

  Index arena_bytes() const { return arena_bytes_; }
  /// For a constant graph on the CPU: a whole run, with the addresses of the inputs and then of the outputs.
  void run_at(std::span<void* const> addresses, std::byte* arena, std::vector<double>* milliseconds) const;

  /// Its kernels, without their times.
  Profile describe() const;

 private:
  /// An outside tensor, and if it lies on another device its last values with their copy on this one.
  struct Source {
    ValueId value;
    Tensor seen = {}, copy = {};
  };
  void lay_out_memory();
  void add_copy(ValueId& value);
  const void* address_of(Source& source) const;

  Graph graph_;
  std::uint64_t id_;
  std::vector<Task> tasks_;
  Dims tasks_for_;
  /// (value, offset) in the arena, and (value, the value whose memory it shares).
  std::vector<std::pair<ValueId, Index>> placed_;
  std::vector<std::pair<ValueId, ValueId>> aliases_;
  /// For `run_at`: the values that its addresses belong to.
  ValueIds outside_;
  /// Only plans whose outside tensors may change, which one thread uses, change these.
  mutable std::vector<Source> sources_;
  Index arena_bytes_ = 0;
};

/// Fills in each row's median time over `repeats` calls of `run_once`, which appends one time for each.
Profile time_rows(Profile profile, int repeats, const std::function<void(std::vector<double>*)>& run_once);

}  // namespace hubel
