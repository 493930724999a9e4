#include "core/shape.h"

#include <algorithm>

#include "core/fail.h"

namespace hubel {

const char* to_string(DType dtype) {
  return dtype == DType::Float32 ? "float32" : dtype == DType::Int64 ? "int64" : "uint8";
}

Index item_bytes(DType dtype) { return dtype == DType::Float32 ? 4 : dtype == DType::Int64 ? 8 : 1; }

Index element_count(const Dims& dims) {
  require(dims.size() <= max_rank, "shape", dims, " has more than ", max_rank, " axes");
  Index count = 1;
  bool empty = false;
  for (const Index size : dims) {
    require(size >= 0, "shape", dims, " has a negative size");
    empty |= size == 0;
    if (__builtin_mul_overflow(count, std::max<Index>(size, 1), &count) || count > max_elements) {
      fail<ErrorKind::Memory>("shape", dims, " is too large: a tensor holds at most 2^40 elements");
    }
  }
  return empty ? 0 : count;
}

Dims in_storage_order(const Dims& per_axis) {
  return per_axis.size() == 4 ? Dims{per_axis[0], per_axis[2], per_axis[3], per_axis[1]} : per_axis;
}

Dims row_major_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (Index axis = std::ssize(dims) - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * dims[axis + 1];
  return strides;
}

Dims stored_strides(const Dims& dims) {
  if (dims.size() != 4) return row_major_strides(dims);
  return {dims[1] * dims[2] * dims[3], 1, dims[1] * dims[3], dims[1]};
}

Dims broadcast_strides(const Dims& dims, const Dims& target) {
  Dims strides = stored_strides(dims);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), target.size() - dims.size(), 0);
  return strides;
}

bool same_storage_order(const Dims& from, const Dims& to) {
  const auto row_major = [](const Dims& d) { return d.size() != 4 || d[1] == 1 || d[2] * d[3] == 1; };
  if (row_major(from) && row_major(to)) return true;
  return from.size() == 4 && to.size() == 4 && from[0] == to[0] && from[1] == to[1];
}

Dims broadcast_dims(std::string_view where, const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& other = a.size() >= b.size() ? b : a;
  for (size_t axis = 0; axis < other.size(); ++axis) {
    Index& size = result[result.size() - other.size() + axis];
    if (size == 1) size = other[axis];
    require(other[axis] == 1 || other[axis] == size, where, "shapes ", a, " and ", b, " do not broadcast");
  }
  return result;
}

int checked_axis(std::string_view where, Index axis, Index rank) {
  require(axis >= -rank && axis < rank, where, "axis ", axis, " is out of range for a tensor with ", rank, " axes");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace hubel
