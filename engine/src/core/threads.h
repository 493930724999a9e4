#pragma once

#include <algorithm>

#include "core/shape.h"

namespace hubel {

struct Range {
  Index begin = 0, end = 0;
  Index size() const { return end - begin; }
  Range moved(Index by) const { return {begin + by, end + by}; }
};

/// One of `parts` nearly equal pieces of [0, count).
inline Range share(Index count, Index parts, Index part) {
  const auto edge = [&](Index at) { return count / parts * at + count % parts * at / parts; };
  return {edge(part), edge(part + 1)};
}

/// Piece `index` of [0, count) cut into lengths of `size`.
inline Range piece(Index count, Index size, Index index) { return {index * size, std::min(count, (index + 1) * size)}; }

/// How many parts to cut `items` into: a few for each thread, but none too small to pay for its
/// hand-over. `work` is the whole job's cost, roughly in floats moved.
Index part_count(Index items, Index work);

/// Cuts each thread's share of [0, items) into parts that get smaller, so that the threads can finish
/// together. The cuts depend on the thread count alone, which keeps sums over parts repeatable.
std::vector<Range> tapered_parts(Index items, Index work, Index most_halvings);

void run_tasks(Index count, void (*run)(const void* context, Index task), const void* context);

/// Calls `body(task)` for each task in [0, count), on any threads and with denormals flushed.
/// Rethrows a task's exception. If the pool is busy, the caller does all tasks itself.
template <class Body>
void parallel_for(Index count, const Body& body) {
  run_tasks(count, [](const void* context, Index task) { (*static_cast<const Body*>(context))(task); }, &body);
}

/// Calls `body(range)` on pieces of [0, items).
template <class Body>
void parallel_ranges(Index items, Index work, const Body& body) {
  const Index parts = part_count(items, work);
  parallel_for(parts, [&](Index part) { body(share(items, parts, part)); });
}

}  // namespace hubel
