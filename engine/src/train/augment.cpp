#include "train/augment.h"

#include <numbers>

#include "core/fail.h"

namespace hubel {
namespace {

constexpr std::pair<double, double> unchanged{1, 1};

double between(RandomKey key, double low, double high) {
  return std::lerp(low, high, static_cast<double>(key.uniform()));
}

Range random_stretch(RandomKey key, Index size, double share) {
  const Index length = std::clamp<Index>(std::llround(static_cast<double>(size) * share), 1, size);
  return Range{0, length}.moved(key.below(size - length + 1));
}

template <class T>
T rounded(float value) {
  return static_cast<T>(std::is_integral_v<T> ? value + 0.5F : value);
}

}  // namespace

std::string Augment::to_string() const {
  std::string words = text("Augment(padding=", padding, ", flip=", flip ? "True" : "False");
  for (const auto& [name, range] : {std::pair("scale", scale), std::pair("ratio", ratio)}) {
    if (range != unchanged) words += text(", ", name, "=(", range.first, ", ", range.second, ")");
  }
  for (const auto& [name, amount] :
       {std::pair("rotation", rotation), std::pair("zoom", zoom), std::pair("colour", colour)}) {
    if (amount != 0) words += text(", ", name, "=", amount);
  }
  return words + (repeat_edge ? ", repeat_edge=True)" : ")");
}

void check_augment(const Augment& a) {
  require(a.padding >= 0 && a.padding <= 1 << 16, "Augment", "padding must be from 0 to 65536, got ", a.padding);
  require(a.scale.first > 0 && a.scale.first <= a.scale.second && a.scale.second <= 1, "Augment",
          "scale must be a range of shares above 0 and up to 1");
  require(a.ratio.first >= 0.01 && a.ratio.first <= a.ratio.second && a.ratio.second <= 100, "Augment",
          "ratio must be a range within 0.01 and 100");
  require(a.rotation >= 0 && a.rotation <= 180, "Augment", "rotation must be from 0 to 180 degrees, got ", a.rotation);
  require(a.zoom >= 0 && a.zoom <= 0.9, "Augment", "zoom must be from 0 to 0.9, got ", a.zoom);
  require(a.colour >= 0 && a.colour <= 1, "Augment", "colour is a share of the pixels' range, from 0 to 1; got ",
          a.colour);
}

bool changes_anything(const Augment& a) {
  return a.padding > 0 || a.flip || a.scale != unchanged || a.ratio != unchanged || a.rotation > 0 || a.zoom > 0 ||
         a.colour > 0;
}

Variation::Variation(const Augment& augment, RandomKey key, Index height, Index width)
    : colour_key_(key[3]),
      colour_(augment.colour),
      down_(key[0].below(2 * augment.padding + 1) - augment.padding),
      right_(key[1].below(2 * augment.padding + 1) - augment.padding),
      mirror_(augment.flip && key[2].below(2) == 1),
      warps_(augment.rotation > 0 || augment.zoom > 0),
      repeats_edge_(augment.repeat_edge) {
  const double area = between(key[4], augment.scale.first, augment.scale.second);
  const double ratio = std::exp(between(key[5], std::log(augment.ratio.first), std::log(augment.ratio.second)));
  rows = random_stretch(key[6], height, std::sqrt(area / ratio));
  columns = random_stretch(key[7], width, std::sqrt(area * ratio));
  const double angle = between(key[8], -augment.rotation, augment.rotation) * std::numbers::pi / 180;
  const double size = between(key[9], 1 - augment.zoom, 1 + augment.zoom);
  cosine_ = static_cast<float>(std::cos(angle) / size);
  sine_ = static_cast<float>(std::sin(angle) / size);
}

void Variation::tint(const std::uint8_t* from, std::uint8_t* to, Index pixels, Index channels) const {
  for (Index c = 0; c < channels; ++c) {
    const auto offset = static_cast<int>(std::lround(255 * between(colour_key_[c], -colour_, colour_)));
    for (Index i = c; i < pixels * channels; i += channels)
      to[i] = static_cast<std::uint8_t>(std::clamp(from[i] + offset, 0, 255));
  }
}

template <class T>
void Variation::move(const T* from, T* to, Index height, Index width, Index channels, T fill, bool are_labels) const {
  const bool repeats = repeats_edge_ && !are_labels;
  const auto pixel = [&](Index y, Index x) -> const T* {
    if (repeats)
      return from + (std::clamp<Index>(y, 0, height - 1) * width + std::clamp<Index>(x, 0, width - 1)) * channels;
    return y >= 0 && y < height && x >= 0 && x < width ? from + (y * width + x) * channels : nullptr;
  };
  const auto value = [&](const T* at, Index c) { return at != nullptr ? at[c] : fill; };
  const float middle_y = static_cast<float>(height - 1) / 2;
  const float middle_x = static_cast<float>(width - 1) / 2;
  // Adding this before truncating rounds down, without a call.
  constexpr Index far = 1 << 24;
  const auto floor = [](float place) { return static_cast<Index>(static_cast<double>(place) + far) - far; };
  for (Index y = 0; y < height; ++y) {
    for (Index x = 0; x < width; ++x, to += channels) {
      const Index column = mirror_ ? width - 1 - x + right_ : x - right_;
      const float up = static_cast<float>(y - down_) - middle_y;
      const float across = static_cast<float>(column) - middle_x;
      const float source_y = middle_y + cosine_ * up + sine_ * across;
      const float source_x = middle_x + cosine_ * across - sine_ * up;
      if (!warps_ || are_labels) {
        const T* const nearest =
            warps_ ? pixel(floor(source_y + 0.5F), floor(source_x + 0.5F)) : pixel(y - down_, column);
        for (Index c = 0; c < channels; ++c) to[c] = value(nearest, c);
        continue;
      }
      const Index top = floor(source_y);
      const Index left = floor(source_x);
      const float lower = source_y - static_cast<float>(top);
      const float later = source_x - static_cast<float>(left);
      const std::array<const T*, 4> corners{pixel(top, left), pixel(top, left + 1), pixel(top + 1, left),
                                            pixel(top + 1, left + 1)};
      for (Index c = 0; c < channels; ++c) {
        const auto along = [&](int first) {
          return static_cast<float>(value(corners[first], c)) * (1 - later) +
                 static_cast<float>(value(corners[first + 1], c)) * later;
        };
        to[c] = rounded<T>(along(0) * (1 - lower) + along(2) * lower);
      }
    }
  }
}

template void Variation::move(const std::uint8_t*, std::uint8_t*, Index, Index, Index, std::uint8_t, bool) const;
template void Variation::move(const float*, float*, Index, Index, Index, float, bool) const;
template void Variation::move(const Index*, Index*, Index, Index, Index, Index, bool) const;

}  // namespace hubel
