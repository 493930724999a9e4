#include "cpu/prefetcher.h"

namespace hubel::cpu {

void Prefetcher::expect(Index steps) {
  backlog = {queue_.data(), queue_.data(), 0};
  bytes_ = 0;
  steps_ = std::max<Index>(steps, 1);
}

void Prefetcher::queue(const Evaluator& program, const Extent& extent, const Box& box) {
  // A narrow slice of the channels is not worth fetching the others for.
  if (2 * box.channels.size() < program.columns()) return;
  program.for_each_stream([&](const float* values, Index columns) {
    for_each_run(extent, box, {}, [&](Range pixels, Index /*offset*/) {
      const Stretch stretch{reinterpret_cast<const char*>(values + pixels.begin * columns),
                            pixels.size() * columns * Index{sizeof(float)}};
      // Two programs often share a tensor.
      const auto is_same = [&](const Stretch& other) { return other.at == stretch.at; };
      const auto recent = std::min<Index>(backlog.end - backlog.next, 4);
      if (backlog.end == queue_.data() + queue_.size() || std::any_of(backlog.end - recent, backlog.end, is_same))
        return;
      *backlog.end++ = stretch;
      bytes_ += stretch.bytes;
    });
  });
  // A loop that finishes a stretch may not start the next at once, so the pace has a margin.
  backlog.pace = 5 * bytes_ / (4 * steps_) + 1;
}

}  // namespace hubel::cpu
