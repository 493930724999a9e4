#pragma once

// Optimisers. Arguments, defaults and formulas follow PyTorch.

#include <unordered_map>
#include <utility>

#include "hubel/module.h"

namespace hubel::optim {

/// Parameters that share their settings, which may be changed between steps.
struct ParamGroup {
  Tensors params;
  double lr = 1e-3, weight_decay = 0;
  /// For SGD.
  double momentum = 0, dampening = 0;
  bool nesterov = false;
  /// For Adam and AdamW.
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  /// For Muon: the iterations that orthogonalise a step. With 0, the group takes SGD's steps.
  std::int64_t ns_steps = 0;
};

class HUBEL_API Optimizer {
 public:
  enum class Kind : std::uint8_t { SGD, Adam, AdamW, Muon };

  /// The first group's settings are the defaults of later ones.
  Optimizer(Kind kind, ParamGroup group);
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  ~Optimizer() = default;

  /// Adds parameters with the default settings, and gives their group for changing those.
  ParamGroup& add_param_group(Tensors params);
  ParamGroup& param_group(std::size_t index = 0);
  const std::vector<ParamGroup>& param_groups() const { return groups_; }
  Kind kind() const { return kind_; }
  /// Whether it uses `betas` and `eps`, and not `momentum`.
  bool is_adaptive() const { return kind_ == Kind::Adam || kind_ == Kind::AdamW; }
  /// Throws if a group's setting is out of range.
  void check() const;

  /// Updates each parameter that has a gradient and requires one, at its own `lr_factor` and
  /// `decay_factor`. If a gradient is not finite, it throws and changes nothing.
  void step();
  void zero_grad();

  /// The groups' settings, and each parameter's moments and step count by its position.
  NamedTensors state_dict() const;
  /// Loads everything or nothing.
  void load_state_dict(const NamedTensors& state);

 private:
  friend class Step;
  struct State {
    Tensor first, second;
    std::int64_t steps = 0;
  };

  Kind kind_;
  ParamGroup defaults_;
  std::vector<ParamGroup> groups_;
  std::unordered_map<const Tensor::Impl*, State> states_;
  struct Lane;
  std::shared_ptr<Lane> lane_;
};

struct SGD : Optimizer {
  explicit SGD(Tensors params, double lr = 1e-3, double momentum = 0, double dampening = 0, double weight_decay = 0,
               bool nesterov = false)
      : Optimizer(Kind::SGD, {std::move(params), lr, weight_decay, momentum, dampening, nesterov}) {}
};

struct Adam : Optimizer {
  explicit Adam(Tensors params, double lr = 1e-3, std::pair<double, double> betas = {0.9, 0.999}, double eps = 1e-8,
                double weight_decay = 0)
      : Optimizer(Kind::Adam, {std::move(params), lr, weight_decay, 0, 0, false, betas, eps}) {}
};

struct AdamW : Optimizer {
  explicit AdamW(Tensors params, double lr = 1e-3, std::pair<double, double> betas = {0.9, 0.999}, double eps = 1e-8,
                 double weight_decay = 1e-2)
      : Optimizer(Kind::AdamW, {std::move(params), lr, weight_decay, 0, 0, false, betas, eps}) {}
};

/// Momentum whose step for each weight is orthogonalised, as a matrix with a row for each output.
/// Parameters with one axis take SGD's steps.
struct Muon : Optimizer {
  explicit Muon(Tensors params, double lr = 1e-3, double weight_decay = 0.1, double momentum = 0.95,
                bool nesterov = true, std::int64_t ns_steps = 5)
      : Optimizer(Kind::Muon,
                  {std::move(params), lr, weight_decay, momentum, 0, nesterov, {0.9, 0.999}, 1e-7, ns_steps}) {}
};

/// Scales the gradients so that their joint L2 norm is at most `max_norm`. Gives the norm before.
HUBEL_API double clip_grad_norm_(const Tensors& parameters, double max_norm);
HUBEL_API void clip_grad_value_(const Tensors& parameters, double clip_value);

}  // namespace hubel::optim
