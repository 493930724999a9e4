#pragma once

// The widest vector of this build, and the few operations that the compiler has no operator for.

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#include "core/transpose.h"
#include "cpu/simd/routines.h"

#define HUBEL_INLINE [[gnu::always_inline]] inline
#define HUBEL_UNROLL _Pragma("GCC unroll 16")
#define HUBEL_ROLLED _Pragma("GCC unroll 1")

namespace hubel::cpu {
namespace {

#if defined(__AVX512F__)
constexpr Index lanes = 16;
#elif defined(__AVX2__)
constexpr Index lanes = 8;
#else
constexpr Index lanes = 4;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int vector_registers = 32;
#else
constexpr int vector_registers = 16;
#endif

using Vec = float __attribute__((vector_size(4 * lanes)));
using Ints = int __attribute__((vector_size(4 * lanes)));
using Bits = unsigned __attribute__((vector_size(4 * lanes)));
using HalfVec = float __attribute__((vector_size(2 * lanes)));
using Doubles = double __attribute__((vector_size(4 * lanes)));

constexpr float infinity = __builtin_inff();

HUBEL_INLINE Index least(Index a, Index b) { return a < b ? a : b; }

template <class To = Vec>
HUBEL_INLINE To load(const void* from) {
  To value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

/// For a value with several uses, or the compiler loads it again for each.
HUBEL_INLINE Vec load_once(const void* from) {
  Vec value = load(from);
#if defined(__x86_64__)
  asm("" : "+v"(value));
#endif
  return value;
}

/// For a loop with many addresses, or the compiler keeps a counter in memory for each.
HUBEL_INLINE void hide_counter(Index& counter) { asm("" : "+r"(counter)); }

// A typed store, unlike memcpy, tells the compiler that no size or pointer changes.
HUBEL_INLINE void store(float* to, Vec value) {
  typedef float Unaligned __attribute__((vector_size(sizeof(Vec)), aligned(4)));  // NOLINT(modernize-use-using)
  *reinterpret_cast<Unaligned*>(to) = value;
}

HUBEL_INLINE Vec splat(float value) { return value - Vec{}; }

/// A NaN comes through both comparisons.
HUBEL_INLINE Vec clamp(Vec value, Vec low, Vec high) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // For constant bounds the compiler would compare and blend.
  return _mm256_min_ps(high, _mm256_max_ps(low, value));
#else
  value = low > value ? low : value;
  return high < value ? high : value;
#endif
}

/// True in the first `count` lanes.
HUBEL_INLINE Ints first_lanes(Index count) {
  static constexpr int numbers[most_lanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers) < static_cast<int>(least(count, lanes));
}

/// Loads at most `count` lanes, for where another thread may be writing what follows.
HUBEL_INLINE Vec load(const float* from, Index count) {
  if (__builtin_expect(count >= lanes, 1)) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __builtin_bit_cast(__m256i, first_lanes(count)));
#else
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

/// Stores at most `count` lanes.
HUBEL_INLINE void store(float* to, Vec value, Index count) {
  if (__builtin_expect(count >= lanes, 1)) return store(to, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), value);
#elif defined(__AVX2__)
  // On AMD's processors, this set's masked store takes several times as long.
  __m128 rest = _mm256_castps256_ps128(value);
  if ((count & 4) != 0) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(value, 1);
  if ((count & 2) != 0)
    _mm_storel_pi(reinterpret_cast<__m64*>(to + (count & 4)), rest), rest = _mm_movehl_ps(rest, rest);
  if ((count & 1) != 0) _mm_store_ss(to + count - 1, rest);
#else
  to[0] = value[0];
  if (count > 1) to[1] = value[1];
  if (count > 2) to[2] = value[2];
#endif
}

HUBEL_INLINE Vec square_root(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__x86_64__)
  return _mm_sqrt_ps(x);
#else
  return vsqrtq_f32(x);
#endif
}

/// Combines all lanes, by halves.
template <class Combine>
HUBEL_INLINE float fold(Vec x, const Combine& combine) {
  HUBEL_UNROLL for (int round = 1; round < lanes; round *= 2) x = combine(interleave<0>(x, x), interleave<1>(x, x));
  return x[0];
}

/// The lower or the upper half of a vector, in double precision.
HUBEL_INLINE Doubles widen(Vec x, int half) {
  const auto part = load<HalfVec>(reinterpret_cast<const float*>(&x) + half * lanes / 2);
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, part);
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(part);
#else
  return __builtin_convertvector(part, Doubles);
#endif
}

HUBEL_INLINE void add_to(double* sums, int half, Doubles values) {
  typedef double Unaligned __attribute__((vector_size(sizeof(Vec)), aligned(8)));  // NOLINT(modernize-use-using)
  *reinterpret_cast<Unaligned*>(sums + half * lanes / 2) += values;
}

HUBEL_INLINE void add_to(double* sums, Vec values) {
  add_to(sums, 0, widen(values, 0));
  add_to(sums, 1, widen(values, 1));
}

}  // namespace
}  // namespace hubel::cpu
