#pragma once

#include <cmath>
#include <cstdint>

#include "core/shared.h"

namespace hubel {

/// A key from which numbers are derived by position, so that they depend on no thread or order.
class RandomKey {
 public:
  HUBEL_SHARED explicit RandomKey(std::uint64_t bits) : bits_(bits) {}

  /// The next key of the global sequence that `manual_seed` starts.
  static RandomKey draw();
  /// The same for a tensor with this many rows, each of which takes the key at its position.
  static RandomKey draw_for(std::int64_t rows);

  /// An independent key, by SplitMix64's mixing function.
  HUBEL_SHARED RandomKey operator[](std::uint64_t position) const {
    std::uint64_t z = bits_ + (position + 1) * stride;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return RandomKey(z ^ (z >> 31));
  }

  /// The key whose position 0 is this one's `position`.
  RandomKey from(std::uint64_t position) const { return RandomKey(bits_ + position * stride); }

  HUBEL_SHARED std::uint64_t bits() const { return bits_; }
  /// In [0, 1).
  HUBEL_SHARED float uniform() const { return static_cast<float>(static_cast<std::int32_t>(bits_ >> 40)) * 0x1p-24F; }
  /// In [0, count).
  std::int64_t below(std::int64_t count) const { return static_cast<std::int64_t>(bits_ >> 1) % count; }
  HUBEL_SHARED float normal() const {
    const float radius = std::sqrt(-2 * std::log(1 - uniform()));
    const float turns = RandomKey(bits_ << 24).uniform();
#ifdef __CUDA_ARCH__
    return radius * cospif(2 * turns);
#else
    return radius * std::cos(6.283185307F * turns);
#endif
  }

 private:
  static constexpr std::uint64_t stride = 0x9e3779b97f4a7c15;
  std::uint64_t bits_;
};

/// While it lives, this thread's batch is a part of a larger one, and draws as it would within that.
class PartOfBatch {
 public:
  PartOfBatch(std::int64_t first, std::int64_t samples);
  PartOfBatch(const PartOfBatch&) = delete;
  PartOfBatch& operator=(const PartOfBatch&) = delete;
  ~PartOfBatch();
};

}  // namespace hubel
