#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hubel/tensor.h"

namespace hubel {

/// 8-bit pixels in someone else's memory, with their channels side by side.
struct ImageView {
  const std::uint8_t* pixels = nullptr;
  std::int64_t height = 0, width = 0;
  /// 1 for grey, 2 for grey and alpha, 3 for colour, 4 for colour and alpha; or as many as the
  /// model has. Alpha is dropped.
  std::int64_t channels = 3;
  /// Bytes from one row to the next, or 0 if rows have no gaps.
  std::int64_t row_stride = 0;
  /// Whether blue comes first, as in OpenCV.
  bool bgr = false;
};

/// How 8-bit images become a network's input: resized, cropped, then (pixel / 255 - mean) / std.
struct HUBEL_API Preprocess {
  /// One value for all channels, or one for each.
  std::vector<double> mean{0}, std{1};
  /// The network's height and width. With 0, a classifier takes the size of the example that it
  /// was compiled with, and a segmenter takes each image at its own size.
  std::int64_t height = 0, width = 0;
  /// With 0, images are stretched to that size. Otherwise their shorter side is scaled to this
  /// length, and the centre is cut out.
  std::int64_t shorter_side = 0;
  /// "bilinear" or "bicubic", both antialiased and equal to Pillow's.
  std::string interpolation = "bilinear";
  /// Gives each image mean 0 and deviation 1 over all its values, instead of using `mean` and `std`.
  bool per_image = false;

  /// The images as one (N, channels, H, W) tensor. They must come out equally large.
  Tensor operator()(const std::vector<ImageView>& images, std::int64_t channels) const;
  /// The first half of that for one image: still 8-bit, in shape (H, W, channels).
  Tensor fit(const ImageView& image, std::int64_t channels) const;
  /// Throws if a setting is out of range, or does not fit this many channels (0 for any).
  void check(std::int64_t channels = 0) const;
  std::string to_string() const;
};

}  // namespace hubel
