#pragma once

// Spreads the prefetching of the next block's memory over the work on this one.

#include "cpu/simd/vector.h"

namespace hubel::cpu {
namespace {

/// For a loop that prefetches once in each `turn` of its steps: where to start, and the bytes for each turn.
template <int turn>
HUBEL_INLINE Stretch take(Backlog& backlog, Index steps) {
  if (backlog.next == backlog.end) return {reinterpret_cast<const char*>(&backlog), 0};
  Stretch& left = *backlog.next;
  const Index turns = steps >> (turn - 1);
  Stretch taken{left.at, least(turn * backlog.pace, 4 * most_lanes)};
  if (__builtin_expect(taken.bytes * turns < left.bytes, 1)) {
    left = {left.at + taken.bytes * turns, left.bytes - taken.bytes * turns};
  } else {
    taken.bytes = least(taken.bytes, (left.bytes >> (63 - __builtin_clzll(turns | 1))) + 1);
    ++backlog.next;
  }
  return taken;
}

/// Prefetches at once what some steps are due.
HUBEL_INLINE void work_off(Backlog& backlog, Index steps) {
  for (Index due = backlog.pace * steps; due > 0 && backlog.next != backlog.end;) {
    Stretch& left = *backlog.next;
    Index done = 0;
    for (const Index bytes = least(due, left.bytes); done < bytes; done += 4 * most_lanes)
      __builtin_prefetch(left.at + done, 0, 2);
    left = {left.at + done, left.bytes - done};
    due -= done;
    if (left.bytes <= 0) ++backlog.next;
  }
}

}  // namespace
}  // namespace hubel::cpu
