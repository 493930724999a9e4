#pragma once

// Reverse-mode differentiation. Gradient rules are written in operations, so the same pass
// computes at once in eager code and adds nodes to a trace.

#include <utility>
#include <vector>

#include "ops/op.h"

namespace hubel {

/// Links the first output to the call that made it, if any input requires a gradient.
void record_for_backward(Call call, const Tensors& outputs);

/// The derivative of `root` for each leaf that it depends on, as (leaf, gradient) pairs.
std::vector<std::pair<Tensor, Tensor>> differentiate(const Tensor& root, Tensor seed, bool retain_graph);

}  // namespace hubel
