#pragma once

// All that a device must provide. A back end knows primitives, and nothing of layers.

#include <functional>
#include <limits>
#include <memory>
#include <span>

#include "graph/graph.h"
#include "graph/update.h"
#include "ops/variation.h"

namespace hubel {

/// Nodes of a concrete graph that run as one kernel. All but the anchor are formulas or sums per
/// channel; they compute the anchor's inputs as it reads them, and use its output as it is made.
struct Job {
  const Graph* graph = nullptr;
  /// Null if the job has only formulas and sums.
  const Node* anchor = nullptr;
  /// In order of execution, the anchor among them.
  std::vector<const Node*> nodes;
  /// The values that the kernel writes to memory.
  ValueIds stored;
  /// Whether the graph's outside tensors never change, so that the kernel may prepare them once.
  bool constant_sources = false;
  /// If the anchor is a convolution's input gradient, perhaps its weight gradient, which is among the nodes too.
  const Node* companion = nullptr;

  Job of_companion() const { return {graph, companion, nodes, companion->outputs}; }
  const TensorType& input(size_t number) const { return graph->values[anchor->inputs[number]].type; }
  const TensorType& output(size_t number = 0) const { return graph->values[anchor->outputs[number]].type; }
};

/// The address of each of the graph's values.
using Buffers = void* const*;

template <class T = float>
T* buffer(Buffers buffers, ValueId value) {
  return value == no_value ? nullptr : static_cast<T*>(buffers[value]);
}

/// A job, prepared for its shapes. It may run on several threads at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(Buffers buffers, void* workspace) const = 0;

  Index workspace_bytes = 0;
  /// For profiles: the algorithm, if there is a choice, the arithmetic that the plain one needs, and how
  /// many times fewer multiplications this one does.
  const char* algorithm = "";
  double flops = 0, saving = 1;
  Index tasks = 0;
  /// Whether it can find a fault in its inputs' values, such as a label out of range.
  bool checks_values = false;
};
using KernelPointer = std::unique_ptr<Kernel>;

/// A kernel that is just a function.
KernelPointer simple_kernel(std::function<void(Buffers, void* workspace)> body, Index workspace_bytes = 0);

/// Where a primitive's kernel can take formulas on board.
struct Fusion {
  /// A mask of inputs.
  unsigned inputs = 0;
  bool output = false;
};

struct FusionLimits {
  /// The most that a value may cost if its readers are to compute it.
  int inlined_cost = 12;
  /// The most that followers may bring a job to.
  size_t nodes = 256, sums = 16;
  /// Whether a kernel that takes formulas on an input can also join that input's channels as it reads.
  bool joins = true;
};

/// One kernel of a plan.
struct Task {
  KernelPointer kernel;
  Job job;
  Index workspace_offset = 0;
};

/// One run of a plan.
struct Work {
  /// Differs between any two plans.
  std::uint64_t plan = 0;
  std::span<const Task> tasks;
  std::span<void* const> buffers;
  std::byte* arena = nullptr;
};

/// What ends a training step. None of it happens unless the loss, the gradients and the new
/// statistics are all finite.
struct Commit {
  struct Statistic {
    void* to;
    const void* from;
    Index bytes;
    bool is_float;
  };
  std::vector<Update> updates;
  std::vector<Statistic> statistics;
  /// Either may be null.
  const float *loss = nullptr, *weight = nullptr;
  double norm_limit = std::numeric_limits<double>::infinity();
};

/// Runs plans on a device, for one thread at a time, and keeps what makes a repeated run cheap.
class Queue {
 public:
  virtual ~Queue() = default;
  /// Starts the work, and then the commit if there is one. A fault in the values is thrown from
  /// here, or with a commit perhaps from `collect`. Given `milliseconds`, it appends the time of
  /// each task, and of the commit's check and its update.
  virtual void run(const Work& work, const Commit* commit, std::vector<double>* milliseconds) = 0;
  /// Waits for the oldest commit that has not been collected. If that failed, the later ones have
  /// changed nothing either, and are dropped.
  virtual Outcome collect() = 0;
  /// How many commits may be left uncollected when the next one starts.
  virtual size_t lead() const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual Fusion fusion(const Op& op) const = 0;
  virtual FusionLimits fusion_limits() const = 0;
  /// Whether the kernel of a convolution's input gradient is to take the weight gradient as its companion.
  /// `computes_dy` says that each of two kernels would compute the output's gradient as it reads it.
  virtual bool joins_gradients(const Job& /*input_gradient*/, bool /*computes_dy*/) const { return false; }
  virtual KernelPointer prepare(const Job& job) const = 0;
  /// Runs one kernel, and throws if it finds a fault.
  virtual void run(const Kernel& kernel, Buffers buffers, void* workspace) const = 0;
  virtual std::unique_ptr<Queue> make_queue() const = 0;
  virtual void vary(const VariedBatch& batch) const = 0;
};

const Backend& cpu_backend();
const Backend& cuda_backend();
inline const Backend& backend_of(Device device) { return device == Device::Cpu ? cpu_backend() : cuda_backend(); }

}  // namespace hubel
