// From images to classes and masks.

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/tensor_impl.h"
#include "hubel/model.h"
#include "hubel/ops.h"
#include "image/pixels.h"

namespace hubel {
namespace {

constexpr Index most_batch_images = 64;
constexpr Index most_batch_pixels = 1 << 20;

bool has_pixels(const Dims& scores) { return scores.size() == 4 && scores[2] * scores[3] > 1; }

/// One logit for each class, also where the network has a single output.
Tensor class_logits(const Tensor& scores) {
  return dims_of(scores)[1] == 1 ? cat({zeros(scores.shape()), scores}, 1) : scores;
}

void add_classes(std::vector<Prediction>& predictions, const Tensor& scores, const std::vector<std::string>& names) {
  const Tensor logits = class_logits(flatten(scores, 1));
  const std::vector<float> all = softmax(logits, 1).to_vector();
  const Index classes = dims_of(logits)[1];
  for (auto row = all.begin(); row != all.end(); row += classes) {
    require(!std::isnan(*row), "predict", "the network's output for image ", predictions.size(), " is not finite");
    const Index label = std::max_element(row, row + classes) - row;
    predictions.push_back({label, label < std::ssize(names) ? names[label] : text(label), {row, row + classes}, {}});
  }
}

/// `size_of(i)` gives a mask's height and width.
template <class SizeOf>
void add_masks(std::vector<Prediction>& predictions, const Tensor& scores, const SizeOf& size_of) {
  const Tensor labels = argmax(class_logits(scores), 1).to("cpu");
  const Dims& dims = dims_of(labels);
  for (Index i = 0; i < dims[0]; ++i) {
    const Dims size = size_of(i);
    const Tensor mask = uninitialised({DType::Int64, size});
    resize_nearest(data_of<Index>(labels) + i * dims[1] * dims[2], dims[2], 1, {0, dims[1]}, {0, dims[2]},
                   mutable_data_of<Index>(mask), size[0], size[1]);
    predictions.emplace_back().mask = mask;
  }
}

const Dims& example_scores(const Model& model) {
  const Dims& scores = model.outputs()[0].shape;
  require(scores.size() == 2 || scores.size() == 4, "predict", "an output of shape ", scores,
          " holds no classes; call the model directly");
  return scores;
}

template <class SizeOf>
void add_predictions(std::vector<Prediction>& predictions, const Model& model, const Tensor& batch,
                     const SizeOf& size_of) {
  const Dims& scores = example_scores(model);
  const Tensor output = model.call({batch}).front();
  require(output.ndim() == std::ssize(scores) && dims_of(output)[0] == dims_of(batch)[0], "predict",
          "the network gave shape ", dims_of(output), " for ", dims_of(batch)[0], " images");
  if (has_pixels(scores)) return add_masks(predictions, output, size_of);
  add_classes(predictions, output, model.classes());
}

}  // namespace

Prediction Model::predict(const ImageView& image) const { return predict(std::vector{image}).front(); }

std::vector<Prediction> Model::predict(const std::vector<ImageView>& images) const {
  require(inputs().size() == 1 && inputs()[0].shape.size() == 4, "predict",
          "this model does not take one (N, C, H, W) input; call it directly");
  const Dims& example = inputs()[0].shape;
  Preprocess steps = preprocess();
  if (has_pixels(example_scores(*this))) {
    steps.shorter_side = 0;  // A mask covers the whole image, so nothing is cropped.
  } else if (steps.height == 0) {
    steps.height = example[2];
    steps.width = example[3];
  }

  const DeviceScope scope(open_device(device()));
  std::vector<Prediction> predictions;
  for (auto first = images.begin(); first != images.end();) {
    check_image(*first, example[1]);
    const Index pixels = steps.height > 0 ? steps.height * steps.width : first->height * first->width;
    const Index room =
        std::min(std::clamp<Index>(most_batch_pixels / pixels, 1, most_batch_images), images.end() - first);
    const auto end = std::find_if(first, first + room, [&](const ImageView& image) {
      return steps.height == 0 && (image.height != first->height || image.width != first->width);
    });
    add_predictions(predictions, *this, steps({first, end}, example[1]),
                    [&](Index i) { return Dims{first[i].height, first[i].width}; });
    first = end;
  }
  return predictions;
}

std::vector<Prediction> Model::predict_prepared(const Tensor& batch) const {
  const Dims& dims = dims_of(batch);
  require(dims.size() >= (has_pixels(example_scores(*this)) ? 3U : 1U), "predict", "a batch cannot have shape ", dims);
  const DeviceScope scope(open_device(device()));
  std::vector<Prediction> predictions;
  add_predictions(predictions, *this, batch, [&](Index) { return Dims(dims.end() - 2, dims.end()); });
  return predictions;
}

}  // namespace hubel
