#include "train/batches.h"

#include <cstring>
#include <map>
#include <numeric>

#include "core/copy.h"
#include "core/fail.h"
#include "core/tensor_impl.h"
#include "train/augment.h"

namespace hubel {
namespace {

bool holds_images(const Tensor& x) { return x.ndim() == 4 && x.dtype() == DType::UInt8; }

Tensor gather(const Tensor& all, std::span<const Index> samples) {
  Dims dims = dims_of(all);
  dims[0] = std::ssize(samples);
  Tensor batch = uninitialised({all.dtype(), dims});
  const Index bytes = type_of(all).bytes() / dims_of(all)[0];
  auto* const to = mutable_data_of<std::byte>(batch);
  parallel_ranges(std::ssize(samples), type_of(batch).bytes() / 4, [&](Range range) {
    for (Index i = range.begin; i < range.end; ++i)
      std::memcpy(to + i * bytes, data_of<std::byte>(all) + samples[i] * bytes, bytes);
  });
  return batch;
}

/// Samples, what happens to each, and the size that they come out in.
struct Selection {
  std::span<const Index> samples;
  std::vector<Variation> variations;
  Index height, width;
};

/// For (N, C, H, W) values or (N, H, W) labels. Integers widen to int64, which holds any fill.
Tensor gather_planes(const Tensor& all, const Selection& chosen, Index fill, bool are_targets) {
  const Dims& source = dims_of(all);
  const Index channels = source.size() == 4 ? source[1] : 1;
  Dims dims = source;
  dims[0] = std::ssize(chosen.samples);
  dims.end()[-2] = chosen.height;
  dims.back() = chosen.width;
  const Index size = chosen.height * chosen.width * channels;
  Tensor batch = uninitialised({all.dtype() == DType::Float32 ? DType::Float32 : DType::Int64, dims});
  with_type(all.dtype(), [&]<class From>(From) {
    using To = std::conditional_t<std::is_same_v<From, float>, float, Index>;
    To* const to = mutable_data_of<To>(batch);
    parallel_ranges(dims[0], 4 * dims[0] * size, [&](Range range) {
      std::vector<To> resized(size);
      for (Index i = range.begin; i < range.end; ++i) {
        const Variation& variation = chosen.variations[i];
        const From* const from = data_of<From>(all) + chosen.samples[i] * source.end()[-2] * source.back() * channels;
        resize_nearest(from, source.back(), channels, variation.rows, variation.columns,
                       variation.moves() ? resized.data() : to + i * size, chosen.height, chosen.width);
        if (variation.moves())
          variation.move(resized.data(), to + i * size, chosen.height, chosen.width, channels, static_cast<To>(fill),
                         are_targets);
      }
    });
  });
  return batch;
}

Tensor gather_images(const Tensor& all, const Selection& chosen, Preprocess steps) {
  const Dims& source = dims_of(all);
  const Index channels = source[1];
  const Index pixels = chosen.height * chosen.width;
  steps.height = chosen.height;
  steps.width = chosen.width;
  const Normaliser normalise(steps, channels);
  Tensor batch = uninitialised({DType::Float32, {std::ssize(chosen.samples), channels, chosen.height, chosen.width}});
  float* const to = mutable_data_of(batch);
  parallel_ranges(std::ssize(chosen.samples), 4 * type_of(batch).elements(), [&](Range range) {
    Pixels fitted;
    Pixels tinted(pixels * channels);
    Pixels moved(pixels * channels);
    for (Index i = range.begin; i < range.end; ++i) {
      const Variation& variation = chosen.variations[i];
      const ImageView whole{data_of<std::uint8_t>(all) + chosen.samples[i] * channels * source[2] * source[3],
                            source[2], source[3], channels, source[3] * channels};
      const std::uint8_t* image =
          fit_image(crop(whole, variation.rows, variation.columns), steps, channels, fitted).pixels;
      if (variation.tints()) variation.tint(std::exchange(image, tinted.data()), tinted.data(), pixels, channels);
      if (variation.moves())
        variation.move(std::exchange(image, moved.data()), moved.data(), chosen.height, chosen.width, channels,
                       std::uint8_t{0}, false);
      normalise(image, pixels, to + i * pixels * channels);
    }
  });
  return batch;
}

}  // namespace

Index sample_count(const Dataset& data, Index least) {
  const Dims& inputs = dims_of(data.inputs);
  const Dims& targets = dims_of(data.targets);
  require(!inputs.empty() && !targets.empty() && inputs[0] == targets[0], "Trainer", "inputs of shape ", inputs,
          " and targets of shape ", targets, " differ in their number of samples");
  require(inputs[0] == 0 || (element_count(inputs) > 0 && element_count(targets) > 0), "Trainer",
          "got empty samples, in shapes ", inputs, " and ", targets);
  require(inputs[0] >= least, "Trainer", "the data set has no samples");
  return inputs[0];
}

Dims sample_order(Index count, std::optional<RandomKey> key) {
  Dims order(count);
  std::iota(order.begin(), order.end(), 0);
  for (Index i = count - 1; key && i > 0; --i) std::swap(order[i], order[(*key)[i].below(i + 1)]);
  return order;
}

Dims balanced_order(const Tensor& labels, RandomKey key) {
  require(labels.ndim() == 1 && labels.dtype() != DType::Float32, "Trainer",
          "balanced batches need one integer label for each sample, got ", to_string(labels.dtype()), " in shape ",
          dims_of(labels));
  const Index count = dims_of(labels)[0];
  std::map<Index, Dims> classes;
  with_type(labels.dtype(), [&]<class T>(T) {
    for (Index i = 0; i < count; ++i) classes[static_cast<Index>(data_of<T>(labels)[i])].push_back(i);
  });
  Dims order(count);
  // Shuffled, so that the last, short round favours no class.
  const Dims turns = sample_order(std::ssize(classes), key[0]);
  auto turn = turns.begin();
  for (const auto& [label, members] : classes) {
    Dims shuffled;
    for (Index at = *turn++; at < count; at += std::ssize(classes)) {
      if (shuffled.empty()) shuffled = sample_order(std::ssize(members), key[at + 1]);
      order[at] = members[shuffled.back()];
      shuffled.pop_back();
    }
  }
  return order;
}

BatchMaker::BatchMaker(Preprocess preprocess, Augment augment, std::optional<Index> ignored_label)
    : preprocess_(std::move(preprocess)), augment_(std::move(augment)), mask_fill_(ignored_label.value_or(0)) {
  preprocess_.check();
  check_augment(augment_);
}

bool BatchMaker::augments() const { return changes_anything(augment_); }

Dataset BatchMaker::make(const Dataset& data, std::span<const Index> samples, std::optional<RandomKey> key) const {
  const bool images = holds_images(data.inputs);
  if (!augments()) key.reset();
  if (!images && !key) return {gather(data.inputs, samples), gather(data.targets, samples)};
  const Dims& source = dims_of(data.inputs);
  require(source.size() == 4, "Augment", "expected images of shape (N, C, H, W), got ", source);
  const bool crops = augment_.scale != Augment().scale || augment_.ratio != Augment().ratio;
  require(images || (!crops && augment_.colour == 0), "Augment", "scale, ratio and colour need 8-bit images, got ",
          to_string(data.inputs.dtype()));

  const bool resizes = images && preprocess_.height > 0;
  Selection chosen{samples, {}, resizes ? preprocess_.height : source[2], resizes ? preprocess_.width : source[3]};
  for (size_t i = 0; i < samples.size(); ++i) {
    chosen.variations.push_back(key ? Variation(augment_, (*key)[i], source[2], source[3])
                                    : Variation(source[2], source[3]));
  }
  const Dims& targets = dims_of(data.targets);
  const bool has_planes = targets.size() >= 3 && targets.end()[-2] * targets.back() > 1;
  const bool are_masks =
      has_planes && targets.size() <= 4 && std::equal(targets.end() - 2, targets.end(), source.end() - 2);
  require(!key || !has_planes || are_masks, "Augment", "cannot move targets of shape ", targets,
          " with images of shape ", source);
  // A mask covers its whole image, and a random crop replaces the central one.
  Preprocess steps = preprocess_;
  if (are_masks || (key && crops)) steps.shorter_side = 0;
  return {images ? gather_images(data.inputs, chosen, steps) : gather_planes(data.inputs, chosen, 0, false),
          are_masks ? gather_planes(data.targets, chosen, targets.size() == 3 ? mask_fill_ : 0, true)
                    : gather(data.targets, samples)};
}

Dataset BatchMaker::make(const Dataset& data, std::optional<RandomKey> key) const {
  // The first layer refuses an empty batch, and names the shape that it expects.
  const Index count = sample_count(data, 0);
  if (count == 0 || (!holds_images(data.inputs) && !(key && augments()))) return data;
  return make(data, sample_order(count), key);
}

}  // namespace hubel
