#pragma once

#include <array>

#include "cpu/boxes.h"

namespace hubel::cpu {

/// Lists the memory that one thread will need next, for the loops to prefetch while they compute.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// Forgets what was queued, and spreads what is queued next over this many steps.
  void expect(Index steps);
  /// Queues what a program will touch for a box.
  void queue(const Evaluator& program, const Extent& extent, const Box& box);

  Backlog backlog{};

 private:
  std::array<Stretch, 128> queue_;
  Index bytes_ = 0, steps_ = 1;
};

}  // namespace hubel::cpu
