#pragma once

// The layers of Fuhl and Kasneci, "Multi Layer Neural Networks as Replacement for Pooling
// Operations". Their parameters train at a tenth of the learning rate, without weight decay.

#include "hubel/layers.h"

namespace hubel::nn {

/// Who has perceptrons of their own: with "all" nobody, with "channel" each channel, with "field"
/// each window's position, and with "tensor" each of both. The weights then start with those axes.
struct Sharing {
  std::string kind = "all";
  /// The input's, as far as the kind needs them.
  std::int64_t channels = 0;
  Pair input_size = 0;
};

/// `units` perceptrons, a square number, read each window of each channel, and their outputs lie
/// side by side. It has `weight` (units, kh, kw) and `bias` (units).
struct HUBEL_API PerceptronPool : Layer {
  /// `activation` is "none", "relu", "sigmoid" or "tanh". `init` is "average", "pattern" or
  /// "glorot"; the default, "auto", is "average" for one unit and "pattern" for more.
  explicit PerceptronPool(Pair window = 2, std::optional<Pair> stride = {}, std::int64_t units = 1, Pair padding = 0,
                          bool bias = true, const std::string& activation = "none", const std::string& init = "auto",
                          const Sharing& sharing = {});
};

/// Makes images `scale` times as high and wide, with scale² perceptrons on each window at stride 1.
/// The edge is repeated to keep the size exact. It starts as linear interpolation.
struct HUBEL_API PerceptronUpscale : Layer {
  explicit PerceptronUpscale(std::int64_t scale = 2, std::int64_t window = 2, bool bias = true,
                             const std::string& activation = "none");
};

/// A small network of perceptrons that pools each window to one value: NN-4-1, NN-16-1 and deeper
/// ones. Its layers are its children "0", "1" and so on. Without activations they run as one.
class HUBEL_API MLPPool : public Module {
 public:
  /// `activation` follows each hidden layer, and `output_activation` the last.
  explicit MLPPool(const std::vector<std::int64_t>& hidden, Pair window = 2, std::optional<Pair> stride = {},
                   Pair padding = 0, bool bias = true, const std::string& activation = "none",
                   const std::string& output_activation = "none", const std::string& init = "auto");
  explicit MLPPool(std::int64_t hidden = 4) : MLPPool(std::vector<std::int64_t>{hidden}) {}
  Tensor forward(const Tensor& x) override;
};

}  // namespace hubel::nn
