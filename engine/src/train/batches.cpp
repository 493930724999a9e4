#include "train/batches.h"

#include <cstring>
#include <numeric>

#include "core/copy.h"
#include "core/fail.h"
#include "core/random.h"
#include "core/tensor_impl.h"
#include "image/pixels.h"

namespace hubel {
namespace {

/// One sample's augmentation.
struct Move {
  Move() = default;
  Move(const Augment& augment, RandomKey key)
      : down(key[0].below(2 * augment.padding + 1) - augment.padding),
        right(key[1].below(2 * augment.padding + 1) - augment.padding),
        mirror(augment.flip && key[2].below(2) == 1) {}

  template <class From, class To>
  void apply(const From* from, To* to, Index height, Index width, Index channels, To fill) const {
    const Index first = std::clamp<Index>(right, 0, width);
    const Index end = std::clamp<Index>(width + right, 0, width);
    if (down != 0 || right != 0) std::fill_n(to, height * width * channels, fill);
    for (Index y = std::max<Index>(down, 0); y < std::min(height, height + down) && first < end; ++y) {
      const From* const in = from + (y - down) * width * channels;
      To* const out = to + y * width * channels;
      if (!mirror) std::copy(in + (first - right) * channels, in + (end - right) * channels, out + first * channels);
      for (Index x = first; mirror && x < end; ++x) {
        for (Index c = 0; c < channels; ++c)
          out[x * channels + c] = static_cast<To>(in[(width - 1 - x + right) * channels + c]);
      }
    }
  }

  Index down = 0, right = 0;
  bool mirror = false;
};

bool holds_images(const Tensor& x) { return x.ndim() == 4 && x.dtype() == DType::UInt8; }

Dims batch_dims(const Tensor& all, Index count) {
  Dims dims = dims_of(all);
  dims[0] = count;
  return dims;
}

Tensor gather(const Tensor& all, std::span<const Index> samples) {
  Tensor batch = uninitialised({all.dtype(), batch_dims(all, std::ssize(samples))});
  const Index bytes = type_of(all).bytes() / dims_of(all)[0];
  auto* const to = mutable_data_of<std::byte>(batch);
  parallel_ranges(std::ssize(samples), type_of(batch).bytes() / 4, [&](Range range) {
    for (Index i = range.begin; i < range.end; ++i)
      std::memcpy(to + i * bytes, data_of<std::byte>(all) + samples[i] * bytes, bytes);
  });
  return batch;
}

/// For (N, C, H, W) values or (N, H, W) labels. Integers widen to int64, which holds any fill.
Tensor gather_moved(const Tensor& all, std::span<const Index> samples, const std::vector<Move>& moves, Index fill) {
  const Dims dims = batch_dims(all, std::ssize(samples));
  const Index size = element_count(dims) / dims[0];
  Tensor batch = uninitialised({all.dtype() == DType::Float32 ? DType::Float32 : DType::Int64, dims});
  with_type(all.dtype(), [&]<class From>(From) {
    using To = std::conditional_t<std::is_same_v<From, float>, float, Index>;
    To* const to = mutable_data_of<To>(batch);
    parallel_ranges(dims[0], dims[0] * size, [&](Range range) {
      for (Index i = range.begin; i < range.end; ++i) {
        moves[i].apply(data_of<From>(all) + samples[i] * size, to + i * size, dims.end()[-2], dims.back(),
                       dims.size() == 4 ? dims[1] : 1, static_cast<To>(fill));
      }
    });
  });
  return batch;
}

Tensor gather_images(const Tensor& all, std::span<const Index> samples, const std::vector<Move>& moves,
                     const Preprocess& steps) {
  const Dims& source = dims_of(all);
  const Index channels = source[1];
  const Index height = steps.height > 0 ? steps.height : source[2];
  const Index width = steps.height > 0 ? steps.width : source[3];
  const Normaliser normalise(steps, channels);
  Tensor batch = uninitialised({DType::Float32, {std::ssize(samples), channels, height, width}});
  float* const to = mutable_data_of(batch);
  parallel_ranges(std::ssize(samples), type_of(batch).elements(), [&](Range range) {
    Pixels fitted;
    Pixels moved(moves.empty() ? 0 : height * width * channels);
    for (Index i = range.begin; i < range.end; ++i) {
      const ImageView view{data_of<std::uint8_t>(all) + samples[i] * channels * source[2] * source[3], source[2],
                           source[3], channels};
      const std::uint8_t* pixels = fit_image(view, steps, channels, fitted).pixels;
      if (!moves.empty())
        moves[i].apply(std::exchange(pixels, moved.data()), moved.data(), height, width, channels, std::uint8_t{0});
      normalise(pixels, height * width, to + i * height * width * channels);
    }
  });
  return batch;
}

}  // namespace

std::string Augment::to_string() const {
  return text("Augment(padding=", padding, ", flip=", flip ? "True" : "False", ")");
}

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
    : preprocess_(std::move(preprocess)), augment_(augment), mask_fill_(ignored_label.value_or(0)) {
  preprocess_.check();
  require(augment.padding >= 0 && augment.padding <= 1 << 16, "Augment", "padding must be from 0 to 65536, got ",
          augment.padding);
}

Dataset BatchMaker::make(const Dataset& data, std::span<const Index> samples, bool augments) const {
  std::vector<Move> moves;
  if (augments && (augment_.padding > 0 || augment_.flip)) {
    require(data.inputs.ndim() == 4, "Augment", "expected images of shape (N, C, H, W), got ", dims_of(data.inputs));
    const RandomKey key = RandomKey::draw();
    for (size_t i = 0; i < samples.size(); ++i) moves.emplace_back(augment_, key[i]);
  }
  const Tensor inputs = holds_images(data.inputs) ? gather_images(data.inputs, samples, moves, preprocess_)
                        : moves.empty()           ? gather(data.inputs, samples)
                                                  : gather_moved(data.inputs, samples, moves, 0);
  const Dims& targets = dims_of(data.targets);
  if (moves.empty() || targets.size() < 3 || targets.end()[-2] * targets.back() == 1)
    return {inputs, gather(data.targets, samples)};
  require(targets.size() <= 4 && std::equal(targets.end() - 2, targets.end(), dims_of(inputs).end() - 2), "Augment",
          "cannot move targets of shape ", targets, " with images of shape ", dims_of(inputs));
  return {inputs, gather_moved(data.targets, samples, moves, targets.size() == 3 ? mask_fill_ : 0)};
}

Dataset BatchMaker::make(const Dataset& data, bool augments) const {
  // The first layer refuses an empty batch, and names the shape that it expects.
  Dims samples(sample_count(data, 0));
  if (samples.empty() || (!holds_images(data.inputs) && !(augments && (augment_.padding > 0 || augment_.flip))))
    return data;
  std::iota(samples.begin(), samples.end(), 0);
  return make(data, samples, augments);
}

}  // namespace hubel
