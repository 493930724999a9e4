#pragma once

#include <array>

#include "core/device.h"
#include "core/shape.h"
#include "hubel/collective.h"
#include "hubel/tensor.h"

namespace hubel {

/// The processes that train together. With just one, nothing here does any work.
class Ranks {
 public:
  explicit Ranks(Collective* collective);

  Index rank() const { return rank_; }
  Index size() const { return size_; }

  /// Whether it holds on any rank.
  bool any(bool holds);
  /// Throws with these words on some rank, unless all have the same number.
  void require_same(std::uint32_t number, const char* problem);
  std::string broadcast(std::string bytes, Index root = 0) const;

  /// The tensor must live until `finish_sums`, after which later work on its device sees the sum.
  void start_sum(const Tensor& values) const;
  void finish_sums(Device device) const;

 private:
  void sum_votes();

  Collective* collective_;
  Index rank_, size_;
  std::array<float, 2> votes_{};
};

}  // namespace hubel
