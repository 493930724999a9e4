#pragma once

#include <cstdint>

namespace hubel {

/// A key from which numbers are derived by position, so that they depend on no thread or order.
class RandomKey {
 public:
  explicit RandomKey(std::uint64_t bits) : bits_(bits) {}

  /// The next key of the global sequence that `manual_seed` starts.
  static RandomKey draw();

  /// An independent key, by SplitMix64's mixing function.
  RandomKey operator[](std::uint64_t position) const {
    std::uint64_t z = bits_ + (position + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return RandomKey(z ^ (z >> 31));
  }

  std::uint64_t bits() const { return bits_; }
  /// In [0, 1).
  float uniform() const { return static_cast<float>(static_cast<std::int32_t>(bits_ >> 40)) * 0x1p-24F; }
  /// In [0, count).
  std::int64_t below(std::int64_t count) const { return static_cast<std::int64_t>(bits_ >> 1) % count; }
  float normal() const;

 private:
  std::uint64_t bits_;
};

}  // namespace hubel
