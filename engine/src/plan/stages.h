#pragma once

#include "graph/graph.h"

namespace hubel {

/// Neighbouring nodes of a concrete graph that run together.
struct Stage {
  size_t begin = 0, end = 0;
  /// The first `sliced` samples go through all of them `slice` at a time, on one thread. All threads share the rest.
  Index slice = 0, sliced = 0;
  /// What it reads from earlier stages, and what later ones read of it.
  ValueIds inputs = {}, outputs = {};
};

/// Cuts a graph without updates so that most of its values never leave one core's cache.
std::vector<Stage> cut_into_stages(const Graph& graph, Index threads);

/// A stage as a graph of its own, for this many samples, or with 0 as it is.
Graph graph_of(const Graph& whole, const Stage& stage, Index samples);

}  // namespace hubel
