#pragma once

#include <vector>

#include "core/shape.h"

namespace hubel {

/// A buffer that is in use from one step of a plan to another, both included.
struct Lifetime {
  Index bytes = 0;
  int first = 0, last = 0;
  Index offset = 0;
};

/// Gives each buffer an offset, so that two overlap only if their lifetimes do not. Returns the
/// size of the whole.
Index place_in_arena(std::vector<Lifetime>& buffers);

}  // namespace hubel
