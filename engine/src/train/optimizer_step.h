#pragma once

#include "graph/backend.h"
#include "hubel/optim.h"

namespace hubel::optim {

/// The host's side of one step of an optimiser, which can be taken back if the device refuses it.
class Step {
 public:
  /// Throws if a setting is out of range.
  explicit Step(Optimizer& optimizer);

  /// Counts the step for a parameter of this group, and describes it but for the gradient.
  Update include(const ParamGroup& group, const Tensor& parameter);
  /// For Muon, once the commit's updates are those included and their gradients are complete: puts
  /// the orthogonalised steps in their place, and adds the new momenta to the statistics.
  void orthogonalise(Commit& commit);
  /// Also restores the rates and momenta, which a schedule may have changed since.
  void undo() const;

 private:
  struct Scheduled {
    double lr, momentum, first_beta;
  };
  struct Matrix {
    size_t update;
    Tensor momentum;
    double keep, eps;
    bool nesterov;
    Index iterations;
  };
  Optimizer* optimizer_;
  std::vector<Matrix> matrices_;
  /// What the commit points into.
  Tensors results_;
  std::vector<Scheduled> groups_;
  std::vector<std::pair<const Tensor::Impl*, Optimizer::State>> states_;
};

}  // namespace hubel::optim
