#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "hubel/image.h"
#include "hubel/listing.h"
#include "hubel/module.h"
#include "hubel/profile.h"

namespace hubel {

/// What a model sees in one image.
struct Prediction {
  /// From a classifier: the likeliest class, its name, and every class's probability. A single
  /// output counts as the logit of class 1.
  std::int64_t label = -1;
  std::string name;
  std::vector<float> probabilities;
  /// From a segmenter: each pixel's class, as int64 in the image's own (height, width).
  Tensor mask;
};

/// One of a model's inputs or outputs, with the shape that it had for the example.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  std::vector<std::int64_t> shape;
};

/// A network, ready for inference, with its own copy of the weights. It never changes, so any
/// number of threads may use it at once. Copies share everything.
class HUBEL_API Model {
 public:
  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  /// Runs the network. The batch, height and width may differ from the example's.
  Tensor operator()(const Tensor& x) const;
  Tensors call(const Tensors& inputs) const;
  /// The same for one input of row-major floats. On the CPU this is faster than making a tensor of them first.
  Tensor operator()(const float* values, const Shape& shape) const;
  Tensors call(const float* values, const Shape& shape) const;

  /// Runs the stored preprocessing and the network, and reads its first output as logits.
  Prediction predict(const ImageView& image) const;
  std::vector<Prediction> predict(const std::vector<ImageView>& images) const;
  /// The same for a batch that needs no preprocessing. Masks have the size of its last two axes.
  std::vector<Prediction> predict_prepared(const Tensor& batch) const;

  /// The same model on "cpu" or "cuda". A model on a GPU also takes inputs from the CPU.
  Model to(const std::string& device) const;
  std::string device() const;
  /// The same network with other preprocessing and class names, or with other names for its inputs and outputs.
  Model with_settings(const Preprocess& preprocess, const std::vector<std::string>& classes) const;
  Model renamed(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) const;

  /// Replaces the file at `path`, a UTF-8 string, in one step.
  void save(const std::string& path) const;
  /// The contents of that file.
  std::string to_bytes() const;
  /// A trainable copy in training mode, whose parts can be frozen or replaced by their paths.
  nn::ModulePtr to_module() const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const Preprocess& preprocess() const;
  const std::vector<std::string>& classes() const;
  /// A table of the layers, for the example's shapes.
  std::string summary() const;
  /// Times each kernel for these inputs.
  Profile profile(const Tensors& inputs, int repeats = 10) const;

  Listing listing() const;

  /// For language bindings: one module of `to_module`'s tree, without its tensors and children,
  /// and the model and number that make a given one again. The number is -1 for other modules.
  nn::ModulePtr bare_module(std::int64_t number) const;
  static std::int64_t number_of(const nn::Module& module);

 private:
  std::shared_ptr<const Impl> impl_;
};

/// Traces a module on inputs like `example`, in evaluation and in training mode, and leaves it
/// unchanged. The model is on the module's device. `classes` is empty, or has a name for each class.
HUBEL_API Model compile(nn::Module& module, const Tensors& example, const Preprocess& preprocess = {},
                        const std::vector<std::string>& classes = {});
inline Model compile(nn::Module& module, const Tensor& example, const Preprocess& preprocess = {},
                     const std::vector<std::string>& classes = {}) {
  return compile(module, Tensors{example}, preprocess, classes);
}

/// These refuse a damaged, foreign or newer file. Loading runs no code from it.
HUBEL_API Model load(const std::string& path);
HUBEL_API Model load_bytes(std::string_view bytes);

}  // namespace hubel
