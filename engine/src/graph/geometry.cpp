#include "graph/geometry.h"

#include <algorithm>

#include "ops/windows.h"

namespace hubel {
namespace {

Move relayout(const Dims& x, const Dims& y) {
  if (x.size() == 4) return {x, row_major_strides(x), stored_strides(x)};
  return {y, stored_strides(y), row_major_strides(y)};
}

Move permutation(const Dims& x, const Dims& y, const Dims& order) {
  const Dims strides = stored_strides(x);
  Move move{y, stored_strides(y), {}};
  for (const Index axis : order) move.from_strides.push_back(strides[axis]);
  return move;
}

/// From the lattice that the attributes lay over `whole`, into `part`.
Move window(const Dims& whole, const Dims& part, const Dims& ints) {
  Move move{part, stored_strides(part), stored_strides(whole)};
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    move.from_start += ints[whole.size() + axis] * move.from_strides[axis];
    move.from_strides[axis] *= ints[2 * whole.size() + axis];
  }
  return move;
}

/// Runs over the axes (N, C, a, b, H, W), where a and b count within a block of pixels.
Move shuffle(const Dims& deep, const Dims& wide, Index r) {
  const Dims d = stored_strides(deep);
  const Dims w = stored_strides(wide);
  return {{deep[0], deep[1] / (r * r), r, r, deep[2], deep[3]},
          {w[0], 1, w[2], w[3], r * w[2], r * w[3]},
          {d[0], r * r, r, 1, d[2], d[3]}};
}

Move reversed(const Move& m) { return {m.dims, m.from_strides, m.to_strides, m.from_start, m.to_start}; }

Move unfolding(const Dims& x, const Dims& y, const Dims& ints) {
  const Index across = windows_along(x[3], ints[1], ints[3]);
  const Dims to = stored_strides(y);
  const Dims from = stored_strides(x);
  return {{x[0], x[1], ints[0], ints[1], y[3] / across, across},
          {to[0], to[1], ints[1] * to[2], to[2], across * to[3], to[3]},
          {from[0], from[1], from[2], from[3], ints[2] * from[2], ints[3] * from[3]}};
}

std::vector<Move> joining(const Job& job) {
  const Dims strides = stored_strides(job.output().dims);
  const int axis = checked_axis("cat", job.anchor->ints[0], std::ssize(strides));
  std::vector<Move> moves;
  Index start = 0;
  for (size_t input = 0; input < job.anchor->inputs.size(); ++input) {
    const Dims& dims = job.input(input).dims;
    moves.push_back({dims, strides, stored_strides(dims), start, 0, input});
    start += dims[axis] * strides[axis];
  }
  return moves;
}

}  // namespace

std::vector<Move> moves_of(const Job& job) {
  const std::string_view name = job.anchor->op->name;
  const Dims& x = job.input(0).dims;
  const Dims& y = job.output().dims;
  const Dims& ints = job.anchor->ints;
  if (name == "relayout") return {relayout(x, y)};
  if (name == "permute") return {permutation(x, y, ints)};
  if (name == "window") return {window(x, y, ints)};
  if (name == "embed") return {reversed(window(y, x, ints))};
  if (name == "pixel_shuffle") return {shuffle(x, y, ints[0])};
  if (name == "pixel_unshuffle") return {reversed(shuffle(y, x, ints[0]))};
  if (name == "windows") return {unfolding(x, y, ints)};
  if (name == "cat") return joining(job);
  return {};
}

std::vector<ReductionStage> reduction_stages(const Dims& dims, const Dims& kept) {
  const Dims sizes = in_storage_order(dims);
  const Dims left = in_storage_order(kept);
  std::vector<ReductionStage> stages;
  Index outer = element_count(sizes);
  Index inner = 1;
  for (Index axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
    if (sizes[axis] == 1) continue;
    outer /= sizes[axis];
    if (left[axis] != 1) {
      inner *= sizes[axis];
    } else if (!stages.empty() && stages.back().inner == inner) {
      stages.back() = {outer, stages.back().length * sizes[axis], inner};
    } else {
      stages.push_back({outer, sizes[axis], inner});
    }
  }
  if (stages.empty()) stages.push_back({1, 1, inner});
  return stages;
}

void cut_first_stage(std::vector<ReductionStage>& stages, Index pieces) {
  stages[0].pieces = pieces;
  stages.insert(stages.begin() + 1, {stages[0].outer, pieces, stages[0].inner});
}

Mixture::Mixture(std::vector<MixedTerm> terms, bool backward, Index outputs, Index input_stride) : starts(outputs + 1) {
  for (MixedTerm& term : terms) {
    if (backward) std::swap(term.output, term.input);
  }
  std::ranges::sort(terms, {}, [](const MixedTerm& term) { return std::pair(term.output, term.input); });
  for (const MixedTerm& term : terms) {
    ++starts[term.output + 1];
    offsets.push_back(term.input * input_stride);
    weights.push_back(term.weight);
    taps.push_back(term.tap);
  }
  for (Index i = 0; i < outputs; ++i) starts[i + 1] += starts[i];
}

}  // namespace hubel
