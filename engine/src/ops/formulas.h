#pragma once

// The per-element formulas, written once for every back end. `T` is a float or a vector of
// floats, and `Math` supplies its elementary functions. This header includes no library, so that
// code built for a wider instruction set can use it.

#include "core/shared.h"

namespace hubel {

// Name, number of operands, and whether it costs much more than reading its operands.
#define HUBEL_FORMULAS(X)     \
  X(Constant, 0, false)       \
  X(Copy, 1, false)           \
  X(Add, 2, false)            \
  X(Subtract, 2, false)       \
  X(Multiply, 2, false)       \
  X(Divide, 2, true)          \
  X(Maximum, 2, false)        \
  X(Minimum, 2, false)        \
  X(Equal, 2, false)          \
  X(Less, 2, false)           \
  X(LessEqual, 2, false)      \
  X(Where, 3, false)          \
  X(Negate, 1, false)         \
  X(Abs, 1, false)            \
  X(Sqrt, 1, true)            \
  X(Exp, 1, true)             \
  X(Log, 1, true)             \
  X(Power, 1, true)           \
  X(Clamp, 1, false)          \
  X(Relu, 1, false)           \
  X(LeakyRelu, 1, false)      \
  X(Sigmoid, 1, true)         \
  X(Tanh, 1, true)            \
  X(ScaledTanh, 1, true)      \
  X(Gelu, 1, true)            \
  X(GeluTanh, 1, true)        \
  X(Silu, 1, true)            \
  X(Softplus, 1, true)        \
  X(Erf, 1, true)             \
  X(Affine, 3, false)         \
  X(Blend, 5, false)          \
  X(AbsGrad, 2, false)        \
  X(ClampGrad, 2, false)      \
  X(MaximumGrad, 3, false)    \
  X(ReluGrad, 2, false)       \
  X(LeakyReluGrad, 2, false)  \
  X(SigmoidGrad, 2, false)    \
  X(TanhGrad, 2, false)       \
  X(ScaledTanhGrad, 2, false) \
  X(GeluGrad, 2, true)        \
  X(GeluTanhGrad, 2, true)    \
  X(SiluGrad, 2, true)        \
  X(AddRelu, 2, false)        \
  X(AffineRelu, 3, false)     \
  X(AffineReluGrad, 4, false)

#define HUBEL_ENUMERATOR(name, operands, costly) name,
enum class Formula : unsigned char { HUBEL_FORMULAS(HUBEL_ENUMERATOR) None };
#undef HUBEL_ENUMERATOR

struct FormulaTraits {
  int operands;
  bool costly;
};
#define HUBEL_TRAITS(name, operands, costly) {operands, costly},
constexpr FormulaTraits formula_traits[] = {HUBEL_FORMULAS(HUBEL_TRAITS)};
#undef HUBEL_TRAITS

constexpr int formula_count = static_cast<int>(Formula::None);
constexpr int most_operands = 5;

/// The sums per channel: of x; the mean and variance of x; the sums of g and of g (x - mean).
enum class SumKind : unsigned char { Plain, Moments, Covariance };

/// `v` holds the operands; a gradient formula's first is the incoming gradient. `p` and `q` are
/// the operation's real attributes. Comparisons are arranged so that a NaN comes through.
template <Formula formula, class Math, class T>
[[gnu::always_inline]] HUBEL_SHARED inline T evaluate(const T* v, T p, T q) {
  using F = Formula;
  [[maybe_unused]] const T zero{};
  [[maybe_unused]] const T one = zero + 1.0F;
  [[maybe_unused]] const auto relu = [&](T x) { return zero > x ? zero : x; };
  [[maybe_unused]] const auto sigmoid = [&](T x) { return one / (one + Math::exp2(x * -1.4426950409F)); };
  [[maybe_unused]] constexpr float gelu_linear = 1.5957691216F;  // 2 sqrt(2 / pi)
  [[maybe_unused]] constexpr float gelu_cubic = gelu_linear * 0.044715F;

  if constexpr (formula == F::Constant) return p;
  if constexpr (formula == F::Copy) return v[0];
  if constexpr (formula == F::Add) return v[0] + v[1];
  if constexpr (formula == F::Subtract) return v[0] - v[1];
  if constexpr (formula == F::Multiply) return v[0] * v[1];
  if constexpr (formula == F::Divide) return v[0] / v[1];
  if constexpr (formula == F::Maximum) return Math::is_nan(v[0]) ? v[0] : v[0] > v[1] ? v[0] : v[1];
  if constexpr (formula == F::Minimum) return Math::is_nan(v[0]) ? v[0] : v[0] < v[1] ? v[0] : v[1];
  if constexpr (formula == F::Equal) return v[0] == v[1] ? one : zero;
  if constexpr (formula == F::Less) return v[0] < v[1] ? one : zero;
  if constexpr (formula == F::LessEqual) return v[0] <= v[1] ? one : zero;
  if constexpr (formula == F::Where) return v[0] != zero ? v[1] : v[2];
  if constexpr (formula == F::Negate) return -v[0];
  if constexpr (formula == F::Abs) return Math::abs(v[0]);
  if constexpr (formula == F::Sqrt) return Math::sqrt(v[0]);
  if constexpr (formula == F::Exp) return Math::exp(v[0]);
  if constexpr (formula == F::Log) return Math::log(v[0]);
  if constexpr (formula == F::Power) {
    // q is -1 for an odd exponent, 1 for an even one and NaN for a fraction.
    const T magnitude = p == zero ? one : Math::exp(p * Math::log(Math::abs(v[0])));
    return v[0] < zero ? q * magnitude : magnitude;
  }
  if constexpr (formula == F::Clamp) {
    const T raised = p > v[0] ? p : v[0];
    return q < raised ? q : raised;
  }
  if constexpr (formula == F::Relu) return relu(v[0]);
  if constexpr (formula == F::LeakyRelu) return v[0] > zero ? v[0] : p * v[0];
  if constexpr (formula == F::Sigmoid) return sigmoid(v[0]);
  if constexpr (formula == F::Tanh) return Math::tanh(v[0]);
  if constexpr (formula == F::ScaledTanh) return 1.7159F * Math::tanh(v[0] * (2.0F / 3));
  if constexpr (formula == F::Gelu) return v[0] * Math::normal_cdf(v[0]);
  if constexpr (formula == F::GeluTanh) return v[0] * sigmoid(v[0] * (gelu_linear + gelu_cubic * v[0] * v[0]));
  if constexpr (formula == F::Silu) return v[0] * sigmoid(v[0]);
  if constexpr (formula == F::Softplus) return relu(v[0]) + Math::log1p(Math::exp(-Math::abs(v[0])));
  if constexpr (formula == F::Erf) {
    // Near 0 the difference would cancel, and the series is short.
    const T square = v[0] * v[0];
    const T series =
        v[0] * (1.1283791671F + square * (-0.3761263890F + square * (0.1128379167F - square * 0.0268661706F)));
    return square < zero + 0.0625F ? series : 2.0F * Math::normal_cdf(v[0] * 1.4142135624F) - one;
  }
  if constexpr (formula == F::Affine) return v[0] * v[1] + v[2];
  if constexpr (formula == F::Blend) return v[0] * v[1] + (v[2] * v[3] + v[4]);
  if constexpr (formula == F::AbsGrad) return v[1] > zero ? v[0] : v[1] < zero ? -v[0] : zero;
  if constexpr (formula == F::ClampGrad) return v[1] >= p ? (v[1] <= q ? v[0] : zero) : zero;
  if constexpr (formula == F::MaximumGrad) return v[1] < v[2] ? zero : v[1] == v[2] ? 0.5F * v[0] : v[0];
  if constexpr (formula == F::ReluGrad) return v[1] <= zero ? zero : v[0];
  if constexpr (formula == F::LeakyReluGrad) return v[1] > zero ? v[0] : p * v[0];
  if constexpr (formula == F::SigmoidGrad) return v[0] * v[1] * (one - v[1]);
  if constexpr (formula == F::TanhGrad) return v[0] * (one - v[1] * v[1]);
  if constexpr (formula == F::ScaledTanhGrad) return v[0] * (1.7159F * 2 / 3 - v[1] * v[1] * (2 / (3 * 1.7159F)));
  if constexpr (formula == F::GeluGrad) {
    return v[0] * (Math::normal_cdf(v[1]) + v[1] * 0.3989422804F * Math::exp2(-0.7213475204F * v[1] * v[1]));
  }
  if constexpr (formula == F::GeluTanhGrad) {
    const T square = v[1] * v[1];
    const T gate = sigmoid(v[1] * (gelu_linear + gelu_cubic * square));
    return v[0] * gate * (one + v[1] * (one - gate) * (gelu_linear + 3 * gelu_cubic * square));
  }
  if constexpr (formula == F::SiluGrad) {
    const T gate = sigmoid(v[1]);
    return v[0] * gate * (one + v[1] * (one - gate));
  }
  // Pairs that back ends merge: no operation has these as its own formula.
  if constexpr (formula == F::AddRelu) return relu(v[0] + v[1]);
  if constexpr (formula == F::AffineRelu) return relu(v[0] * v[1] + v[2]);
  if constexpr (formula == F::AffineReluGrad) return v[1] * v[2] + v[3] <= zero ? zero : v[0];
}

}  // namespace hubel
