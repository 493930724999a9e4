#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/settings.h"
#include "core/tensor_impl.h"
#include "image/pixels.h"

namespace hubel {
namespace {

constexpr Index longest_side = 1 << 16;
constexpr Index most_pixels = 1 << 28;

ImageView with_channels(const ImageView& image, Index channels, Pixels& storage) {
  const bool swaps = image.bgr && image.channels >= 3;
  if (image.channels == channels && !swaps && image.row_stride == image.width * channels) return image;
  storage.resize(image.height * image.width * channels);
  std::uint8_t* to = storage.data();
  const Index red = swaps ? 2 : 0;
  for (Index y = 0; y < image.height; ++y) {
    const std::uint8_t* from = image.pixels + y * image.row_stride;
    for (Index x = 0; x < image.width; ++x, from += image.channels, to += channels) {
      if (image.channels < 3 && image.channels != channels) {
        std::fill_n(to, channels, from[0]);
      } else if (channels == 1 && image.channels >= 3) {
        // ITU-R 601 luma, rounded as Pillow does.
        *to = static_cast<std::uint8_t>((from[red] * 19595 + from[1] * 38470 + from[2 - red] * 7471 + 0x8000) >> 16);
      } else {
        for (Index c = 0; c < channels; ++c) to[c] = from[swaps && c < 3 ? 2 - c : c];
      }
    }
  }
  return {storage.data(), image.height, image.width, channels, image.width * channels};
}

void standardise(const std::uint8_t* from, Index count, float* to) {
  Index sum = 0;
  Index squares = 0;
  // Pieces whose sums fit 32 bits vectorise better.
  for (Index first = 0; first < count; first += 1 << 14) {
    int piece_sum = 0;
    int piece_squares = 0;
    for (Index i = first; i < std::min(first + (1 << 14), count); ++i) {
      piece_sum += from[i];
      piece_squares += from[i] * from[i];
    }
    sum += piece_sum;
    squares += piece_squares;
  }
  const Standardiser by(sum, squares, count);
  for (Index i = 0; i < count; ++i) to[i] = (static_cast<float>(from[i]) - by.shift) * by.scale;
}

std::string list_text(const std::vector<double>& values) {
  std::vector<std::string> items;
  items.reserve(values.size());
  for (const double value : values) items.push_back(text(value));
  return values.size() == 1 ? items[0] : "(" + join(items) + ")";
}

}  // namespace

void check_image(const ImageView& image, Index channels) {
  require(image.height >= 1 && image.width >= 1 && std::max(image.height, image.width) <= longest_side &&
              image.height * image.width <= most_pixels,
          "image", "expected sides from 1 to ", longest_side, " and at most 2^28 pixels, got height ", image.height,
          " and width ", image.width);
  require(image.pixels != nullptr, "image", "got a null pointer");
  require(
      image.channels == channels || (image.channels >= 1 && image.channels <= 4 && (channels == 1 || channels == 3)),
      "image", "cannot turn ", image.channels, " channels into the model's ", channels);
  require(image.row_stride == 0 || std::abs(image.row_stride) >= image.width * image.channels, "image",
          "a row stride of ", image.row_stride, " bytes is less than a row's ", image.width * image.channels);
}

ImageView fit_image(ImageView image, const Preprocess& steps, Index channels, Pixels& storage) {
  if (image.row_stride == 0) image.row_stride = image.width * image.channels;
  image = with_channels(image, channels, storage);
  if (steps.height == 0) return image;
  Index height = steps.height;
  Index width = steps.width;
  if (steps.shorter_side > 0) {
    const Index shorter = std::min(image.height, image.width);
    height = steps.shorter_side * image.height / shorter;
    width = steps.shorter_side * image.width / shorter;
  }
  if (height == image.height && width == image.width && height == steps.height && width == steps.width) return image;
  // A half rounds to the even side, as in torchvision.
  const auto centre = [](Index whole, Index part) {
    return Range{0, part}.moved(std::llrint(static_cast<double>(whole - part) / 2));
  };
  storage = resize(image, height, width, centre(height, steps.height), centre(width, steps.width),
                   steps.interpolation == "bicubic");
  return {storage.data(), steps.height, steps.width, channels, steps.width * channels};
}

Normalisation::Normalisation(const Preprocess& steps, Index channels) {
  steps.check(channels);
  for (Index i = 0; i < round_up(192, channels) && !steps.per_image; ++i) {
    scales.push_back(static_cast<float>(1 / (255 * steps.std[i % steps.std.size()])));
    shifts.push_back(static_cast<float>(255 * steps.mean[i % steps.mean.size()]));
  }
}

void normalise(const std::uint8_t* from, Index count, std::span<const float> shifts, std::span<const float> scales,
               float* to) {
  if (scales.empty()) return standardise(from, count, to);
  const Index period = std::ssize(scales);
  for (; count > 0; count -= period, from += period, to += period) {
    const Index some = std::min(count, period);
    for (Index i = 0; i < some; ++i) to[i] = (static_cast<float>(from[i]) - shifts[i]) * scales[i];
  }
}

void Preprocess::check(Index channels) const {
  for (const std::vector<double>* values : {&mean, &std}) {
    require(!values->empty() && (values->size() == 1 || channels == 0 || std::ssize(*values) == channels), "Preprocess",
            "expected one mean and one std, or one for each channel; got ", values->size(), " for ", channels,
            " channels");
  }
  for (const double value : mean) {
    require(std::abs(value) <= 1, "Preprocess", "a mean applies to pixel / 255, so it lies from -1 to 1; got ", value);
  }
  for (const double value : std)
    require(value > 0 && std::isfinite(value), "Preprocess", "std must be positive, got ", value);
  require((height == 0 && width == 0) || (std::min(height, width) >= 1 && std::max(height, width) <= longest_side),
          "Preprocess", "expected a height and a width from 1 to ", longest_side, ", got ", Dims{height, width});
  require(shorter_side == 0 || (height > 0 && shorter_side >= std::max(height, width) && shorter_side <= longest_side),
          "Preprocess", "shorter_side needs a size to crop to, and cannot be less than that; got ", shorter_side,
          " for ", Dims{height, width});
  require(!per_image || (mean == Preprocess().mean && std == Preprocess().std), "Preprocess",
          "per_image takes the place of mean and std");
  require(interpolation == "bilinear" || interpolation == "bicubic", "Preprocess",
          "interpolation must be 'bilinear' or 'bicubic', got '", interpolation, "'");
}

Tensor Preprocess::operator()(const std::vector<ImageView>& images, Index channels) const {
  require(!images.empty() && channels >= 1, "Preprocess", "expected at least one image and one channel");
  Index work = 0;
  for (const ImageView& image : images) {
    check_image(image, channels);
    require(height > 0 || (image.height == images[0].height && image.width == images[0].width), "Preprocess",
            "the images differ in size, and no size is set");
    work += image.height * image.width * image.channels;
  }
  const Normalisation by(*this, channels);
  Tensor result = uninitialised(
      {DType::Float32,
       {std::ssize(images), channels, height > 0 ? height : images[0].height, height > 0 ? width : images[0].width}});
  float* const values = mutable_data_of(result);
  parallel_ranges(std::ssize(images), work, [&](Range range) {
    Pixels storage;
    for (Index i = range.begin; i < range.end; ++i) {
      const ImageView image = fit_image(images[i], *this, channels, storage);
      const Index size = image.height * image.row_stride;
      normalise(image.pixels, size, by.shifts, by.scales, values + i * size);
    }
  });
  return result;
}

Tensor Preprocess::fit(const ImageView& image, Index channels) const {
  check();
  check_image(image, channels);
  // Loaders call this from threads of their own, which must leave the pool to the network.
  const OneThread alone(true);
  Pixels storage;
  const ImageView fitted = fit_image(image, *this, channels, storage);
  return tensor(fitted.pixels, DType::UInt8, {fitted.height, fitted.width, channels});
}

std::string Preprocess::to_string() const {
  return text("Preprocess(", per_image ? "per_image=True" : text("mean=", list_text(mean), ", std=", list_text(std)),
              height > 0 ? text(", size=", Dims{height, width}) : "",
              shorter_side > 0 ? text(", shorter_side=", shorter_side) : "", ", interpolation='", interpolation, "')");
}

}  // namespace hubel
