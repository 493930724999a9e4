// Antialiased resizing with Pillow's results: one pass along each axis, in fixed point and
// rounded to 8 bits.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "image/pixels.h"

namespace hubel {
namespace {

constexpr int fraction_bits = 22;
constexpr int one_half = 1 << (fraction_bits - 1);

double triangle(double distance) { return std::max(1 - std::abs(distance), 0.0); }

/// Keys' cubic, with a = -1/2.
double cubic(double distance) {
  const double d = std::abs(distance);
  return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? -0.5 * (((d - 5) * d + 8) * d - 4) : 0;
}

struct Filter {
  Index first = 0;
  std::vector<int> weights;
};

/// A filter for each wanted output position along one axis.
std::vector<Filter> filters(Index from, Index to, Range wanted, bool bicubic) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double width = std::max(scale, 1.0);
  const double reach = (bicubic ? 2 : 1) * width;
  std::vector<Filter> result;
  std::vector<double> exact;
  for (Index at = wanted.begin; at < wanted.end; ++at) {
    const double centre = (static_cast<double>(at) + 0.5) * scale;
    const auto nearest = [&](double place) {
      return std::clamp(static_cast<Index>(std::floor(place + 0.5)), Index{0}, from);
    };
    Filter& filter = result.emplace_back();
    filter.first = nearest(centre - reach);
    exact.clear();
    for (Index i = filter.first; i < nearest(centre + reach); ++i) {
      exact.push_back((bicubic ? cubic : triangle)((static_cast<double>(i) - centre + 0.5) * (1 / width)));
    }
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    for (const double weight : exact)
      filter.weights.push_back(static_cast<int>(std::lround(weight / total * (1 << fraction_bits))));
  }
  return result;
}

std::uint8_t to_byte(int sum) { return static_cast<std::uint8_t>(std::clamp(sum >> fraction_bits, 0, 255)); }

/// Filters `count` neighbouring channels of one row.
template <int count>
void filter_row(const std::uint8_t* from, Index channels, const std::vector<Filter>& across, std::uint8_t* to) {
  for (const Filter& filter : across) {
    std::array<int, count> sums;
    sums.fill(one_half);
    const std::uint8_t* pixel = from + filter.first * channels;
    for (const int weight : filter.weights) {
      for (int c = 0; c < count; ++c) sums[c] += weight * pixel[c];
      pixel += channels;
    }
    for (int c = 0; c < count; ++c) to[c] = to_byte(sums[c]);
    to += channels;
  }
}

ImageView filter_across(const ImageView& image, const std::vector<Filter>& across, Pixels& result) {
  const Index line = std::ssize(across) * image.channels;
  result.resize(image.height * line);
  parallel_ranges(image.height, image.height * image.width * image.channels, [&](Range rows) {
    for (Index y = rows.begin; y < rows.end; ++y) {
      const std::uint8_t* const from = image.pixels + y * image.row_stride;
      if (image.channels == 3) {
        filter_row<3>(from, 3, across, &result[y * line]);
        continue;
      }
      for (Index c = 0; c < image.channels; ++c) filter_row<1>(from + c, image.channels, across, &result[y * line + c]);
    }
  });
  return {result.data(), image.height, std::ssize(across), image.channels, line};
}

ImageView filter_down(const ImageView& image, const std::vector<Filter>& down, Pixels& result) {
  const Index line = image.width * image.channels;
  result.resize(down.size() * line);
  parallel_ranges(std::ssize(down), image.height * line / 4, [&, line](Range rows) {
    std::vector<int> sums(line);
    for (Index y = rows.begin; y < rows.end; ++y) {
      std::ranges::fill(sums, one_half);
      const std::uint8_t* from = image.pixels + down[y].first * image.row_stride;
      for (const int weight : down[y].weights) {
        for (Index i = 0; i < line; ++i) sums[i] += weight * from[i];
        from += image.row_stride;
      }
      std::ranges::transform(sums, &result[y * line], to_byte);
    }
  });
  return {result.data(), std::ssize(down), image.width, image.channels, line};
}

/// Gives the positions that the filters read, and makes them count from the first of those.
Range trim(std::vector<Filter>& filters) {
  const Range read{filters.front().first, filters.back().first + std::ssize(filters.back().weights)};
  for (Filter& filter : filters) filter.first -= read.begin;
  return read;
}

}  // namespace

Pixels resize(const ImageView& image, Index height, Index width, Range rows, Range columns, bool bicubic) {
  std::vector<Filter> across = filters(image.width, width, columns, bicubic);
  std::vector<Filter> down = filters(image.height, height, rows, bicubic);
  const ImageView read = crop(image, trim(down), trim(across));
  Pixels between;
  Pixels result;
  // The order changes the rounding, so it is chosen as Pillow 13 chooses it.
  if (image.height > height && image.height - height > 2 * (image.width - width)) {
    filter_across(filter_down(read, down, between), across, result);
  } else {
    filter_down(filter_across(read, across, between), down, result);
  }
  return result;
}

}  // namespace hubel
