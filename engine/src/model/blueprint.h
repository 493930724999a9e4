#pragma once

// All that a model file holds.

#include "graph/graph.h"
#include "hubel/model.h"

namespace hubel {

struct StoredTensor {
  Tensor values;
  bool trainable = false;
  double lr_factor = 1, decay_factor = 1;
};

struct StoredModule {
  struct Part {
    std::string name;
    /// In the table of tensors, or of modules.
    int number = 0;
    bool is_parameter = false;
  };
  std::string type;
  nn::Settings settings;
  bool frozen = false;
  std::vector<Part> tensors, children;
};

struct Blueprint {
  std::vector<Port> inputs, outputs;
  Preprocess preprocess;
  std::vector<std::string> classes;
  std::vector<StoredTensor> tensors;
  /// Children come before their parents, and the root is last.
  std::vector<StoredModule> modules;
  /// Symbolic graphs, whose first call is the root's.
  Graph evaluation, training;
  /// Why there is no training graph, or empty.
  std::string untrainable;
};

/// Traces a module, and copies its tensors.
Blueprint draw_blueprint(nn::Module& root, const Tensors& example);

std::string encode(const Blueprint& blueprint);
/// Checks every number that will be used as an index.
Blueprint decode(std::string_view file, const std::string& name);

}  // namespace hubel
