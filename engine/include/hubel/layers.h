#pragma once

// The standard layers. Arguments, defaults, parameter names and initial weights follow PyTorch.

#include <optional>

#include "hubel/module.h"
#include "hubel/ops.h"

namespace hubel::nn {

/// Holds modules under the names "0", "1" and so on, and has no forward pass.
class HUBEL_API ModuleList : public Module {
 public:
  explicit ModuleList(const std::vector<ModulePtr>& modules = {});
  void append(ModulePtr module);
  std::size_t size() const;
  Module& operator[](std::size_t index) const;
};

/// Runs its modules one after another.
class HUBEL_API Sequential : public ModuleList {
 public:
  explicit Sequential(const std::vector<ModulePtr>& modules = {}) : ModuleList(modules) {}
  template <class... Modules>
  explicit Sequential(ModulePtr first, Modules&&... rest)
      : ModuleList({std::move(first), ModulePtr(std::forward<Modules>(rest))...}) {}
  Tensors forward_all(const Tensors& inputs) override;
};

/// A layer whose forward pass is a function of its input and of the layer's own tensors.
class HUBEL_API Layer : public Module {
 public:
  Tensor forward(const Tensor& x) override { return function_(*this, x); }
  using Module::learns_statistics;
  using Module::real_setting;

 protected:
  Layer(Settings settings, std::function<Tensor(Layer&, const Tensor&)> function)
      : Module(std::move(settings)), function_(std::move(function)) {}

 private:
  std::function<Tensor(Layer&, const Tensor&)> function_;
};

struct HUBEL_API Conv2d : Layer {
  /// `padding_mode` is "zeros", "reflect" or "replicate".
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Pair kernel_size, Pair stride = 1, Padding padding = 0,
         Pair dilation = 1, std::int64_t groups = 1, bool bias = true, const std::string& padding_mode = "zeros");
};

struct HUBEL_API ConvTranspose2d : Layer {
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Pair kernel_size, Pair stride = 1,
                  Pair padding = 0, Pair output_padding = 0, std::int64_t groups = 1, bool bias = true,
                  Pair dilation = 1);
};

/// `interpolate` as a layer.
struct HUBEL_API Upsample : Layer {
  explicit Upsample(std::optional<Pair> size, const std::vector<double>& scale_factor = {},
                    const std::string& mode = "nearest", bool align_corners = false);
};

struct HUBEL_API PixelShuffle : Layer {
  explicit PixelShuffle(std::int64_t upscale_factor);
};

struct HUBEL_API Linear : Layer {
  Linear(std::int64_t in_features, std::int64_t out_features, bool bias = true);
};

/// For shapes (N, C) and (N, C, L).
struct HUBEL_API BatchNorm1d : Layer {
  explicit BatchNorm1d(std::int64_t num_features, double eps = 1e-5, double momentum = 0.1, bool affine = true,
                       bool track_running_stats = true);
};

struct HUBEL_API BatchNorm2d : Layer {
  explicit BatchNorm2d(std::int64_t num_features, double eps = 1e-5, double momentum = 0.1, bool affine = true,
                       bool track_running_stats = true);
};

struct HUBEL_API MaxPool2d : Layer {
  explicit MaxPool2d(Pair kernel_size, std::optional<Pair> stride = {}, Pair padding = 0, Pair dilation = 1,
                     bool ceil_mode = false);
};

struct HUBEL_API AvgPool2d : Layer {
  explicit AvgPool2d(Pair kernel_size, std::optional<Pair> stride = {}, Pair padding = 0, bool ceil_mode = false,
                     bool count_include_pad = true);
};

struct HUBEL_API AdaptiveAvgPool2d : Layer {
  explicit AdaptiveAvgPool2d(Pair output_size);
};

struct HUBEL_API Flatten : Layer {
  explicit Flatten(int start_dim = 1, int end_dim = -1);
};

struct HUBEL_API Dropout : Layer {
  explicit Dropout(double p = 0.5);
};

struct HUBEL_API Identity : Layer {
  Identity();
};

struct HUBEL_API ReLU : Layer {
  ReLU();
};

struct HUBEL_API LeakyReLU : Layer {
  explicit LeakyReLU(double negative_slope = 0.01);
};

struct HUBEL_API Sigmoid : Layer {
  Sigmoid();
};

struct HUBEL_API Tanh : Layer {
  Tanh();
};

struct HUBEL_API GELU : Layer {
  explicit GELU(const std::string& approximate = "none");
};

struct HUBEL_API SiLU : Layer {
  SiLU();
};

struct HUBEL_API Softmax : Layer {
  explicit Softmax(int dim);
};

}  // namespace hubel::nn
