#pragma once

// All that a device must provide. A back end knows primitives, and nothing of layers.

#include <memory>
#include <span>

#include "graph/graph.h"
#include "graph/update.h"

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
};

/// The address of each of the graph's values.
using Buffers = void* const*;

/// A job, prepared for its shapes. It may run on several threads at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(Buffers buffers, void* workspace) const = 0;

  Index workspace_bytes = 0;
  /// For profiles: the algorithm, if there is a choice, and the arithmetic that the plain one needs.
  const char* algorithm = "";
  double flops = 0;
};

/// Where a primitive's kernel can take formulas on board.
struct Fusion {
  /// A mask of inputs.
  unsigned inputs = 0;
  bool output = false;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual Fusion fusion(const Op& op) const = 0;
  virtual std::unique_ptr<Kernel> prepare(const Job& job) const = 0;
  /// The sum of all squares, added up in a fixed order.
  virtual double squared_norm(std::span<const std::span<const float>> arrays) const = 0;
  virtual void update(std::span<const Update> updates) const = 0;
};

const Backend& cpu_backend();

}  // namespace hubel
