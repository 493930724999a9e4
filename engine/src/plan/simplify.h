#pragma once

#include "graph/graph.h"

namespace hubel {

/// The outputs and the updates' values.
ValueIds results_of(const Graph& graph);

/// Removes the nodes that no result needs, and reshapes that change nothing.
void remove_idle_nodes(Graph& graph);

/// Computes at once whatever depends only on outside tensors, which must then never change.
void fold_constants(Graph& graph);
/// Lets a product read its rows from before a chain of copies and reshapes that ends in the shape it began with.
void bypass_round_trips(Graph& graph);
/// Where constant dense weights read flattened maps, the weights take the maps' storage order instead.
void absorb_flattening(Graph& graph);
/// Where a constant bias comes just before a constant scale and shift, the shift takes it in.
void absorb_biases(Graph& graph);
/// Where a convolution read joined channels, each part's gradient is made by itself instead of being cut
/// out of the whole. That leaves the whole idle.
void split_input_gradients(Graph& graph);

}  // namespace hubel
