#include "plan/arena.h"

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "core/memory.h"

namespace hubel {
namespace {

/// Best fit among the gaps that dead buffers left. The last gap is endless.
class Gaps {
 public:
  Index take(Index bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) fail<ErrorKind::Memory>("plan", "needs more memory than any machine has");
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_.emplace(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(Index offset, Index bytes) {
    auto next = gaps_.upper_bound(offset);
    if (next != gaps_.end() && next->first == offset + bytes) {
      bytes += next->second;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      std::prev(next)->second += bytes;
    } else {
      gaps_.emplace(offset, bytes);
    }
  }

 private:
  std::map<Index, Index> gaps_{{0, Index{1} << 60}};
};

/// Places one class of buffers, in order of birth, from `base` upwards. Returns their end.
Index place_class(std::vector<Lifetime*> buffers, Index base) {
  // Odd multiples of a few cache lines keep equally long tensors out of each other's cache sets.
  const auto footprint = [](const Lifetime* buffer) {
    const Index lines = ceil_div(buffer->bytes, cache_line) + 1;
    return cache_line * (lines < 1024 ? lines : round_up(lines, 64) + 21);
  };
  std::ranges::sort(buffers, {}, [](const Lifetime* buffer) { return std::pair(buffer->first, buffer); });
  std::multimap<int, const Lifetime*> by_death;
  Gaps gaps;
  Index end = base;
  for (Lifetime* buffer : buffers) {
    while (!by_death.empty() && by_death.begin()->first < buffer->first) {
      const Lifetime* const dead = by_death.extract(by_death.begin()).mapped();
      gaps.give_back(dead->offset - base, footprint(dead));
    }
    buffer->offset = base + gaps.take(footprint(buffer));
    end = std::max(end, buffer->offset + footprint(buffer));
    by_death.emplace(buffer->last, buffer);
  }
  return end;
}

}  // namespace

Index place_in_arena(std::vector<Lifetime>& buffers) {
  // Small buffers live apart: a lasting one in the middle of a large gap would spoil it.
  Index largest = 0;
  for (const Lifetime& buffer : buffers) largest = std::max(largest, buffer.bytes);
  std::vector<Lifetime*> large;
  std::vector<Lifetime*> small;
  for (Lifetime& buffer : buffers) (buffer.bytes > largest / 16 ? large : small).push_back(&buffer);
  return place_class(small, place_class(large, 0));
}

}  // namespace hubel
