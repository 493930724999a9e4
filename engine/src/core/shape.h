#pragma once

// Shapes and storage order. Every tensor is dense. One with four axes is stored channels last
// (N, H, W, C) and any other in row-major order, so a shape alone fixes the layout.

#include <cstdint>
#include <string_view>
#include <vector>

#include "hubel/tensor.h"

namespace hubel {

using Index = std::int64_t;
using Dims = std::vector<Index>;

constexpr int max_rank = 8;
constexpr Index max_elements = Index{1} << 40;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }
constexpr Index floor_div(Index a, Index b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr Index floor_mod(Index a, Index b) { return a - floor_div(a, b) * b; }

/// The number of elements. Throws on a negative size, too many axes or too many elements.
Index element_count(const Dims& dims);
Index item_bytes(DType dtype);

struct TensorType {
  DType dtype = DType::Float32;
  Dims dims;

  Index elements() const { return element_count(dims); }
  Index bytes() const { return elements() * item_bytes(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// Reorders per-axis values from the outermost stored axis to the innermost.
Dims in_storage_order(const Dims& per_axis);
/// The innermost stored axis: the channels of an image, and otherwise the last.
inline int inner_axis(const Dims& dims) { return dims.size() == 4 ? 1 : static_cast<int>(dims.size()) - 1; }
inline Index inner_size(const Dims& dims) { return dims.empty() ? 1 : dims[inner_axis(dims)]; }

Dims row_major_strides(const Dims& dims);
Dims stored_strides(const Dims& dims);
/// Strides that read a stored tensor as if it were broadcast to `target`.
Dims broadcast_strides(const Dims& dims, const Dims& target);
/// Whether reshaping leaves every element where it is.
bool same_storage_order(const Dims& from, const Dims& to);

Dims broadcast_dims(std::string_view where, const Dims& a, const Dims& b);
/// Resolves a negative axis. Throws if it is out of range.
int checked_axis(std::string_view where, Index axis, Index rank);

inline Shape to_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }
inline Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

}  // namespace hubel
