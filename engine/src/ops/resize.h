#pragma once

#include <vector>

#include "ops/op.h"

namespace hubel {

/// One term of a resize along one axis: `output` gets `weight` times `input`.
struct ResizeTerm {
  Index output, input;
  float weight;
};

/// The terms in order of their outputs. `axis` is 0 for rows and 1 for columns.
std::vector<ResizeTerm> resize_terms(const Attributes& attributes, int axis, Index input, Index output);

}  // namespace hubel
