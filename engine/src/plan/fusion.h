#pragma once

#include "graph/backend.h"

namespace hubel {

/// Groups a concrete graph's nodes into jobs, in an order in which they can run. A cheap formula
/// is computed again by each of its readers instead of being stored. `kept` values are stored.
std::vector<Job> fuse(const Graph& graph, const ValueIds& kept, const Backend& backend);

}  // namespace hubel
