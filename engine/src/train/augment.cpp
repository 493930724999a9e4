#include "train/augment.h"

#include <algorithm>
#include <cmath>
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

}  // namespace

std::string Augment::to_string() const {
  std::string words = text("Augment(padding=", padding, ", flip=", flip ? "True" : "False");
  for (const auto& [name, range] : {std::pair("scale", scale), std::pair("ratio", ratio)}) {
    if (range != unchanged) words += text(", ", name, "=(", range.first, ", ", range.second, ")");
  }
  for (const auto& [name, amount] :
       {std::pair("rotation", rotation), std::pair("zoom", zoom), std::pair("colour", colour),
        std::pair("cutout", static_cast<double>(cutout)), std::pair("mixup", mixup)}) {
    if (amount != 0) words += text(", ", name, "=", amount);
  }
  return text(words, repeat_edge ? ", repeat_edge=True" : "", alternate ? ", alternate=True" : "", ")");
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
  require(a.cutout >= 0 && a.cutout <= 1 << 16, "Augment", "cutout must be from 0 to 65536, got ", a.cutout);
  require(a.mixup >= 0 && a.mixup <= 8, "Augment", "mixup must be from 0 to 8, got ", a.mixup);
  require(a.flip || !a.alternate, "Augment", "alternate needs flip");
}

bool crops(const Augment& a) { return a.scale != unchanged || a.ratio != unchanged; }

bool varies_pixels(const Augment& a) {
  return a.padding > 0 || a.flip || crops(a) || a.rotation > 0 || a.zoom > 0 || a.colour > 0;
}

Variation plain_variation(Index sample, Index height, Index width) {
  return {sample, 0, 0, static_cast<int>(height), static_cast<int>(width)};
}

Variation draw_variation(const Augment& augment, RandomKey key, Index sample, Index height, Index width) {
  const double area = between(key[4], augment.scale.first, augment.scale.second);
  const double ratio = std::exp(between(key[5], std::log(augment.ratio.first), std::log(augment.ratio.second)));
  const Range rows = random_stretch(key[6], height, std::sqrt(area / ratio));
  const Range columns = random_stretch(key[7], width, std::sqrt(area * ratio));
  const double angle = between(key[8], -augment.rotation, augment.rotation) * std::numbers::pi / 180;
  const double size = between(key[9], 1 - augment.zoom, 1 + augment.zoom);
  Variation v = plain_variation(sample, rows.size(), columns.size());
  v.top = static_cast<int>(rows.begin);
  v.left = static_cast<int>(columns.begin);
  v.down = static_cast<int>(key[0].below(2 * augment.padding + 1) - augment.padding);
  v.right = static_cast<int>(key[1].below(2 * augment.padding + 1) - augment.padding);
  v.mirror = augment.flip && key[2].below(2) == 1;
  v.warps = augment.rotation > 0 || augment.zoom > 0;
  v.repeats_edge = augment.repeat_edge;
  v.cosine = static_cast<float>(std::cos(angle) / size);
  v.sine = static_cast<float>(std::sin(angle) / size);
  return v;
}

int draw_tint(const Augment& augment, RandomKey key, Index channel) {
  return static_cast<int>(std::lround(255 * between(key[3][channel], -augment.colour, augment.colour)));
}

std::pair<Index, Index> draw_cutout(const Augment& augment, RandomKey key, Index height, Index width) {
  require(augment.cutout < std::max(height, width) && augment.cutout <= std::min(height, width), "Augment",
          "a cutout of ", augment.cutout, " is too large for images of ", Dims{height, width});
  return {key[10].below(height - augment.cutout + 1), key[11].below(width - augment.cutout + 1)};
}

// Jöhnk's method, in logarithms so that a small parameter does not underflow.
double draw_mixing_share(const Augment& augment, RandomKey key) {
  for (std::uint64_t attempt = 0;; attempt += 2) {
    const double a = std::log1p(-key[attempt].uniform()) / augment.mixup;
    const double b = std::log1p(-key[attempt + 1].uniform()) / augment.mixup;
    if (std::exp(a) + std::exp(b) <= 1) return 1 / (1 + std::exp(b - a));
  }
}

}  // namespace hubel
