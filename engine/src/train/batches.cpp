#include "train/batches.h"

#include <cstring>
#include <ranges>

#include "core/copy.h"
#include "core/fail.h"
#include "core/tensor_impl.h"
#include "graph/backend.h"
#include "hubel/ops.h"
#include "train/augment.h"

namespace hubel {
namespace {

bool holds_images(const Tensor& x) { return x.ndim() == 4 && x.dtype() == DType::UInt8; }

/// Some samples, on the device where they all lie.
Tensor gather(const Tensor& all, std::span<const Index> samples) {
  if (std::ranges::equal(samples, std::views::iota(Index{0}, dims_of(all)[0]))) return all;
  return take_samples(all, portable(tensor(samples.data(), DType::Int64, {samples.size()})));
}

/// Samples, what happens to each, and where and in what size they come out.
struct Selection {
  std::vector<Variation> variations;
  Index height, width;
  Device device;

  /// For when the samples have been gathered.
  void renumber() {
    for (size_t i = 0; i < variations.size(); ++i) variations[i].sample = static_cast<Index>(i);
  }
};

/// `batch` has its settings. The result is of `dtype`.
Tensor vary(Tensor all, Selection chosen, VariedBatch batch, DType dtype) {
  if (device_of(all) != chosen.device) {
    Dims samples;
    for (const Variation& variation : chosen.variations) samples.push_back(variation.sample);
    all = snapshot(gather(all, samples), chosen.device);
    chosen.renumber();
  }
  Dims dims = dims_of(all);
  batch.source = raw_data(all);
  batch.dtype = all.dtype();
  batch.channels = dims.size() == 4 ? dims[1] : 1;
  batch.source_height = std::exchange(dims.end()[-2], batch.height = chosen.height);
  batch.source_width = std::exchange(dims.back(), batch.width = chosen.width);
  batch.variations = chosen.variations;
  dims[0] = std::ssize(chosen.variations);
  Tensor result = uninitialised({dtype, dims}, chosen.device);
  batch.result = raw_mutable_data(result);
  backend_of(chosen.device).vary(batch);
  return result;
}

/// For (N, C, H, W) values or (N, H, W) labels. Integers widen to int64, which holds any fill.
Tensor vary_planes(const Tensor& all, const Selection& chosen, Index fill, bool are_labels) {
  VariedBatch batch;
  batch.fill = fill;
  batch.are_labels = are_labels;
  return vary(all, chosen, batch, all.dtype() == DType::Float32 ? DType::Float32 : DType::Int64);
}

/// Crops and resizes on the host, whose filters are Pillow's.
Tensor fit_images(const Tensor& all, Selection& chosen, Preprocess steps) {
  const Dims& source = dims_of(all);
  const Index channels = source[1];
  const Index size = chosen.height * chosen.width * channels;
  const Index count = std::ssize(chosen.variations);
  steps.height = chosen.height;
  steps.width = chosen.width;
  const Tensor images = snapshot(all, Device::Cpu);
  Tensor batch = uninitialised({DType::UInt8, {count, channels, chosen.height, chosen.width}});
  auto* const to = mutable_data_of<std::uint8_t>(batch);
  parallel_ranges(count, 4 * count * size, [&](Range range) {
    Pixels fitted;
    for (Index i = range.begin; i < range.end; ++i) {
      const Variation& v = chosen.variations[i];
      const ImageView whole{data_of<std::uint8_t>(images) + v.sample * channels * source[2] * source[3], source[2],
                            source[3], channels, source[3] * channels};
      const ImageView part = crop(whole, {v.top, v.top + v.rows}, {v.left, v.left + v.columns});
      std::memcpy(to + i * size, fit_image(part, steps, channels, fitted).pixels, size);
    }
  });
  chosen.renumber();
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

BatchMaker::BatchMaker(Preprocess preprocess, Augment augment, std::optional<Index> ignored_label)
    : preprocess_(std::move(preprocess)), augment_(std::move(augment)), mask_fill_(ignored_label.value_or(0)) {
  preprocess_.check();
  check_augment(augment_);
}

bool BatchMaker::augments() const { return varies_pixels(augment_) || augment_.cutout > 0 || augment_.mixup > 0; }

bool BatchMaker::resizes(const Dataset& data, bool augmented) const {
  if (!holds_images(data.inputs)) return false;
  const Dims& dims = dims_of(data.inputs);
  const Index shorter = std::min(dims[2], dims[3]);
  return (augmented && crops(augment_)) ||
         (preprocess_.height > 0 &&
          (preprocess_.height != dims[2] || preprocess_.width != dims[3] ||
           (!data.fitted && preprocess_.shorter_side > 0 && preprocess_.shorter_side != shorter)));
}

Dataset BatchMaker::place(const Dataset& data, Device device, bool augmented) const {
  const auto placed = [&](const Tensor& x, bool needs_host) {
    if (device == Device::Cpu) return on_host(x);
    // Half of the free memory is left for the network.
    const bool fits = device_of(x) == device || type_of(x).bytes() < cuda_memory().free_bytes() / 2;
    return snapshot(x, fits && !needs_host ? device : Device::Cpu);
  };
  return {placed(data.inputs, resizes(data, augmented)), placed(data.targets, false), data.fitted};
}

Dataset BatchMaker::varied(const Dataset& data, std::span<const Index> samples, Device device,
                           const Draws* draws) const {
  const bool images = holds_images(data.inputs);
  const bool varies = draws != nullptr && varies_pixels(augment_);
  if (!images && !varies) return {gather(data.inputs, samples), gather(data.targets, samples)};
  const Dims& source = dims_of(data.inputs);
  require(source.size() == 4, "Augment", "expected images of shape (N, C, H, W), got ", source);
  require(std::max(source[2], source[3]) <= 1 << 22, "Trainer", "expected sides of at most 2^22, got ", source);
  require(images || (!crops(augment_) && augment_.colour == 0), "Augment",
          "scale, ratio and colour need 8-bit images, got ", to_string(data.inputs.dtype()));

  const bool sized = images && preprocess_.height > 0;
  Selection chosen{{}, sized ? preprocess_.height : source[2], sized ? preprocess_.width : source[3], device};
  std::vector<int> tints;
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!varies) {
      chosen.variations.push_back(plain_variation(samples[i], source[2], source[3]));
      continue;
    }
    const RandomKey own = draws->key[draws->first + i];
    chosen.variations.push_back(draw_variation(augment_, own, samples[i], source[2], source[3]));
    if (!draws->mirrored.empty()) chosen.variations.back().mirror = draws->mirrored[i];
    for (Index c = 0; augment_.colour > 0 && c < source[1]; ++c) tints.push_back(draw_tint(augment_, own, c));
  }
  const Dims& targets = dims_of(data.targets);
  const bool has_planes = targets.size() >= 3 && targets.end()[-2] * targets.back() > 1;
  const bool are_masks =
      has_planes && targets.size() <= 4 && std::equal(targets.end() - 2, targets.end(), source.end() - 2);
  require(!varies || !has_planes || are_masks, "Augment", "cannot move targets of shape ", targets,
          " with images of shape ", source);
  const Tensor labels = are_masks ? vary_planes(data.targets, chosen, targets.size() == 3 ? mask_fill_ : 0, true)
                                  : gather(data.targets, samples);
  if (!images) return {vary_planes(data.inputs, chosen, 0, false), labels};

  // A mask covers its whole image, and a random crop replaces the central one.
  Preprocess steps = preprocess_;
  if (data.fitted || are_masks || (varies && crops(augment_))) steps.shorter_side = 0;
  const Normalisation normalisation(steps, source[1]);
  const Tensor pixels = resizes(data, varies) ? fit_images(data.inputs, chosen, steps) : data.inputs;
  return {vary(pixels, chosen, {{}, {}, true, tints, normalisation.shifts, normalisation.scales}, DType::Float32),
          labels};
}

Tensor BatchMaker::cut_out(const Tensor& images, const Draws& draws) const {
  const Dims& dims = dims_of(images);
  require(dims.size() == 4, "Augment", "cutout needs images of shape (N, C, H, W), got ", dims);
  Tensor kept = uninitialised({DType::Float32, dims});
  float* const values = mutable_data_of(kept);
  std::fill_n(values, element_count(dims), 1.0F);
  for (Index i = 0; i < dims[0]; ++i) {
    const auto [top, left] = draw_cutout(augment_, draws.key[draws.first + i], dims[2], dims[3]);
    for (Index y = top; y < top + augment_.cutout; ++y)
      std::fill_n(values + ((i * dims[2] + y) * dims[3] + left) * dims[1], augment_.cutout * dims[1], 0.0F);
  }
  return images * portable(kept);
}

Tensors BatchMaker::make(const Dataset& data, std::span<const Index> samples, Device device,
                         const std::optional<Draws>& draws) const {
  // The first layer refuses an empty batch, and names the shape that it expects.
  if (samples.empty()) return {data.inputs, data.targets};
  const NoGrad no_grad;
  Dataset batch = varied(data, samples, device, draws ? &*draws : nullptr);
  if (draws && augment_.cutout > 0) batch.inputs = cut_out(batch.inputs, *draws);
  if (!draws || augment_.mixup == 0) return {batch.inputs, batch.targets};
  // Partners are neighbours, so that ranks need none of each other's samples.
  Dims partners;
  for (Index i = 0; i < std::ssize(samples); ++i) partners.push_back(std::min(i ^ 1, std::ssize(samples) - 1));
  const double own = draw_mixing_share(augment_, draws->key[UINT64_MAX]);
  return {batch.inputs * own + gather(batch.inputs, partners) * (1 - own), batch.targets,
          gather(batch.targets, partners), scalar(own)};
}

}  // namespace hubel
