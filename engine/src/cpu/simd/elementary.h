#pragma once

// Elementary functions on vectors, to a few units in the last place.

#include "cpu/simd/vector.h"

namespace hubel::cpu {
namespace {

/// c0 + c1 x + c2 x² + ...
template <class... Rest>
HUBEL_INLINE Vec polynomial(Vec x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return polynomial(x, rest...) * x + c0;
  }
}

struct Math {
  // ln 2 in two parts; the first has few enough digits for exact products.
  static constexpr float ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;

  HUBEL_INLINE static Ints is_nan(Vec x) { return x != x; }  // NOLINT(misc-redundant-expression)
  HUBEL_INLINE static Vec abs(Vec x) { return __builtin_bit_cast(Vec, __builtin_bit_cast(Bits, x) & 0x7fffffff); }
  HUBEL_INLINE static Vec sqrt(Vec x) { return square_root(x); }

  HUBEL_INLINE static Vec exp(Vec x) {
    x = clamp(x, splat(-100), splat(100));
    // Adding 1.5 * 2^23 rounds to an integer, which then stands in the low bits.
    const Vec rounded = x * 1.44269504F + 0x1.8p23F;
    const Vec n = rounded - 0x1.8p23F;
    const Vec r = x - n * ln2_high - n * ln2_low;
    const Vec series = 1 + (r + r * r *
                                    (polynomial(r, 1.0F / 2, 1.0F / 6, 1.0F / 24) +
                                     r * r * r * polynomial(r, 1.0F / 120, 1.0F / 720, 1.0F / 5040)));
#if defined(__AVX512F__)
    return _mm512_maskz_scalef_ps(0xffff, series, n);
#else
    // 2^n in two factors, so that the product overflows and underflows by itself.
    const Bits biased = (__builtin_bit_cast(Bits, rounded) + 254) & 0x1ff;
    const Bits half = biased >> 1;
    return series * __builtin_bit_cast(Vec, half << 23) * __builtin_bit_cast(Vec, (biased - half) << 23);
#endif
  }

  /// A third of the work of `exp`, for where the argument's own rounding does no harm. The fit's error is under 1e-7.
  HUBEL_INLINE static Vec exp2(Vec x) {
    const auto near_zero = [](Vec r) {
      return polynomial(r, 1.0F, 6.931469776e-01F, 2.402224208e-01F, 5.550733745e-02F, 9.671512812e-03F,
                        1.326472721e-03F);
    };
#if defined(__AVX512F__)
    const Vec r = _mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(0xffff, near_zero(r), x - r);
#else
    // The exponents at both ends stand for 0 and infinity.
    x = clamp(x, splat(-127), splat(128));
    const Vec rounded = x + (0x1.8p23F + 127);
    return near_zero(x - (rounded - (0x1.8p23F + 127))) *
           __builtin_bit_cast(Vec, __builtin_bit_cast(Bits, rounded) << 23);
#endif
  }

  /// ln((1 + s) / (1 - s)), for |s| up to 1/3.
  HUBEL_INLINE static Vec log_of_ratio(Vec s) {
    return s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
  }

  HUBEL_INLINE static Vec log(Vec x) {
    // x = m 2^n, with m between sqrt(1/2) and sqrt(2).
    constexpr unsigned root_of_half = 0x3f3504f3;
    const Bits shifted = __builtin_bit_cast(Bits, x) - root_of_half;
    const Vec n = __builtin_convertvector(__builtin_bit_cast(Ints, shifted) >> 23, Vec);
    const Vec m = __builtin_bit_cast(Vec, (shifted & 0x7fffff) + root_of_half);
    Vec result = n * ln2_high + (log_of_ratio((m - 1) / (m + 1)) + n * ln2_low);
    result = x < infinity ? result : x;
    result = x == 0 ? splat(-infinity) : result;
    return x < 0 ? splat(__builtin_nanf("")) : result;
  }

  /// For x from 0 to 1.
  HUBEL_INLINE static Vec log1p(Vec x) { return log_of_ratio(x / (x + 2)); }

  /// A minimax rational fit up to 9, beyond which the result rounds to 1.
  HUBEL_INLINE static Vec tanh(Vec x) {
    const Vec square = x * x;
    const Vec ratio = x *
                      polynomial(square, 1.0F, 1.337098926e-01F, 3.483560868e-03F, 2.040718573e-05F, 1.306790409e-08F) /
                      polynomial(square, 1.0F, 4.670430720e-01F, 2.583149821e-02F, 3.265790583e-04F, 7.660648293e-07F);
    const Vec one = x < 0 ? splat(-1) : splat(1);
    return square > 81 ? one : abs(ratio) > 1 ? one : ratio;
  }

  /// The tail is the density times a minimax fit, whose relative error is under 1.5e-7.
  HUBEL_INLINE static Vec normal_cdf(Vec x) {
    const Vec t = 1 / (1 + abs(x) * 0.3015625F);
    const Vec square = t * t;
    const Vec fit = t * polynomial(square, 1.202598928e-01F, 1.012381824e-01F, -4.741389307e-02F, -1.551960800e-01F) +
                    square * polynomial(square, 1.212530264e-01F, 1.254710007e-01F, 1.985549385e-01F, 3.583286047e-02F);
    const Vec tail = fit * exp2(-0.7213475204F * x * x);
    return x < 0 ? tail : 1 - tail;
  }
};

}  // namespace
}  // namespace hubel::cpu
