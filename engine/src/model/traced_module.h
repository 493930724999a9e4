#pragma once

#include "model/blueprint.h"

namespace hubel {

/// A module of a blueprint. Its forward pass replays its part of the graph, with the tensors and
/// the children that it has now.
class TracedModule final : public nn::Module {
 public:
  /// Without tensors and children.
  TracedModule(std::shared_ptr<const Blueprint> blueprint, int number);
  /// The whole tree, with tensors of its own.
  static nn::ModulePtr build(const std::shared_ptr<const Blueprint>& blueprint);

  Tensors forward_all(const Tensors& inputs) override;
  void set_setting(const std::string& name, double value) override;
  int number() const { return number_; }

 private:
  class Replay;
  /// Whether it follows the training graph.
  bool trains() const;

  std::shared_ptr<const Blueprint> blueprint_;
  int number_;
};

}  // namespace hubel
