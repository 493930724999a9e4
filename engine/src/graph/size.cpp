// Sizes, which leave their mark on a symbolic trace.

#include <limits>

#include "graph/recorder.h"

namespace hubel {
namespace {

Index calculate(Size::Operation operation, Index left, Index right) {
  using Operation = Size::Operation;
  if (operation == Operation::Less) return left < right ? 1 : 0;
  if (operation == Operation::Equal) return left == right ? 1 : 0;
  Index result = 0;
  const bool overflows = operation == Operation::Add        ? __builtin_add_overflow(left, right, &result)
                         : operation == Operation::Subtract ? __builtin_sub_overflow(left, right, &result)
                         : operation == Operation::Multiply ? __builtin_mul_overflow(left, right, &result)
                                                            : left == std::numeric_limits<Index>::min();
  require(!overflows, "size", "arithmetic on ", left, " and ", right, " overflows");
  if (operation != Operation::Divide && operation != Operation::Remainder) return result;
  require(right != 0, "size", "division by zero");
  if (operation == Operation::Divide) return floor_div(left, right);
  result = left % right;
  return result != 0 && (result < 0) != (right < 0) ? result + right : result;
}

}  // namespace

bool Size::symbolic() const { return symbol_ >= 0 && Recorder::active() != nullptr && Recorder::active()->owns(*this); }

Size::operator std::int64_t() const {
  if (symbolic()) Recorder::active()->guard(*this);
  return value_;
}

Size Size::combine(Operation operation, Size left, Size right) {
  const Index result = calculate(operation, left.value_, right.value_);
  Recorder* const recorder = Recorder::active_symbolic();
  return recorder != nullptr ? recorder->combination(operation, left, right, result) : Size(result);
}

Size Tensor::size(int axis) const {
  axis = checked_axis("size", axis, ndim());
  Recorder* const recorder = Recorder::active_symbolic();
  return recorder != nullptr ? recorder->extent(*this, axis) : Size(dims_of(*this)[axis]);
}

Shape Tensor::shape() const {
  Shape sizes(ndim());
  for (int axis = 0; axis < ndim(); ++axis) sizes[axis] = size(axis);
  return sizes;
}

Size Tensor::numel() const {
  Size count = 1;
  for (const Size size : shape()) count = count * size;
  return count;
}

}  // namespace hubel
