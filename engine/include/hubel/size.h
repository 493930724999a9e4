#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "hubel/error.h"

namespace hubel {

/// A tensor's extent along one axis. It behaves as an integer.
///
/// While `compile` traces a module, a Size also remembers where it came from, so
/// `x.reshape({x.size(0), -1})` stays right for every batch. Comparing one, or converting it to
/// an integer, adds a guard that the model checks on every call.
class HUBEL_API Size {
 public:
  enum class Operation : std::uint8_t { Add, Subtract, Multiply, Divide, Remainder, Less, Equal };

  Size() = default;
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  Size(Integer value) : value_(static_cast<std::int64_t>(value)) {}

  operator std::int64_t() const;

  /// Whether this size follows the input of the trace that is running.
  bool symbolic() const;
  /// The value for the example being traced. It adds no guard, so use it for messages only.
  std::int64_t example() const { return value_; }

  /// Division rounds down, as in Python. Comparisons give 0 or 1. Throws on overflow.
  static Size combine(Operation operation, Size left, Size right);

 private:
  friend class Recorder;
  std::int64_t value_ = 0;
  std::int32_t symbol_ = -1;
  std::uint32_t trace_ = 0;
};

using Shape = std::vector<Size>;

namespace detail {
template <class T>
constexpr bool is_size = std::is_same_v<T, Size>;
template <class A, class B, class Result>
using IfSizes =
    std::enable_if_t<(is_size<A> && (is_size<B> || std::is_integral_v<B>)) || (std::is_integral_v<A> && is_size<B>),
                     Result>;
}  // namespace detail

#define HUBEL_SIZE_OPERATOR(symbol, Result, expression)     \
  template <class A, class B>                               \
  detail::IfSizes<A, B, Result> operator symbol(A a, B b) { \
    return expression;                                      \
  }
HUBEL_SIZE_OPERATOR(+, Size, Size::combine(Size::Operation::Add, a, b))
HUBEL_SIZE_OPERATOR(-, Size, Size::combine(Size::Operation::Subtract, a, b))
HUBEL_SIZE_OPERATOR(*, Size, Size::combine(Size::Operation::Multiply, a, b))
HUBEL_SIZE_OPERATOR(/, Size, Size::combine(Size::Operation::Divide, a, b))
HUBEL_SIZE_OPERATOR(%, Size, Size::combine(Size::Operation::Remainder, a, b))
HUBEL_SIZE_OPERATOR(<, bool, std::int64_t{Size::combine(Size::Operation::Less, a, b)} != 0)
HUBEL_SIZE_OPERATOR(==, bool, std::int64_t{Size::combine(Size::Operation::Equal, a, b)} != 0)
HUBEL_SIZE_OPERATOR(>, bool, b < a)
HUBEL_SIZE_OPERATOR(<=, bool, !(b < a))
HUBEL_SIZE_OPERATOR(>=, bool, !(a < b))
HUBEL_SIZE_OPERATOR(!=, bool, !(a == b))
#undef HUBEL_SIZE_OPERATOR

/// A height and a width. One number stands for both.
struct Pair {
  template <class T, class = std::enable_if_t<std::is_convertible_v<T, Size>>>
  Pair(T both) : height(both), width(both) {}
  Pair(Size rows, Size columns) : height(rows), width(columns) {}
  Size height, width;
};

}  // namespace hubel
