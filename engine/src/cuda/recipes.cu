// The lists of formulas that networks spend their time in. Any other list is interpreted.

#include "cuda/recipe.cuh"

namespace hubel::cuda {
namespace {

using namespace slots;
using enum Formula;
using enum SumKind;

struct NoAnchor {};

template <class R>
void start(const Program& program) {
  program.grid.width == 4 ? R::template start<4>(program, NoAnchor{}) : R::template start<1>(program, NoAnchor{});
}

template <class... Recipes>
auto find_among(const Signature& signature) {
  void (*found)(const Program&) = nullptr;
  ((found = Recipes::matches(signature) ? start<Recipes> : found), ...);
  return found;
}

template <Formula activation>
using NormThen = Recipe<Let<t0, Affine, d0, c0, c1>, Let<d1, activation, t0>>;
template <Formula gradient>
using GradientAfterNorm = Recipe<Let<t0, Affine, d0, c0, c1>, Let<d2, gradient, d1, t0>, Sum<Covariance, d2, d0, c2>>;

}  // namespace

Formulas::Launch Formulas::find_launch(const Signature& signature) {
  // clang-format off
  return find_among<
      // Biases and activations, and their gradients.
      Recipe<Let<d1, Add, d0, c0>>,
      Recipe<Let<d1, AddRelu, d0, c0>>,
      Recipe<Let<t0, Add, d0, c0>, Let<d1, ScaledTanh, t0>>,
      Recipe<Let<d2, Add, d0, d1>>,
      Recipe<Sum<Plain, d0>>,
      Recipe<Let<d2, Add, d0, d1>, Sum<Plain, d2>>,
      Recipe<Let<d2, ReluGrad, d0, d1>, Sum<Plain, d2>>,
      Recipe<Let<d2, ScaledTanhGrad, d0, d1>, Sum<Plain, d2>>,
      // Batch norm, alone and at the end of a residual block.
      Recipe<Sum<Moments, d0>>,
      Recipe<Let<d1, Affine, d0, c0, c1>>,
      Recipe<Let<d1, AffineRelu, d0, c0, c1>>,
      Recipe<Let<t0, Affine, d0, c0, c1>, Let<d2, AddRelu, t0, d1>>,
      Recipe<Let<t0, Affine, d0, c0, c1>, Let<d2, AddRelu, d1, t0>>,
      Recipe<Let<t0, Affine, d0, c0, c1>, Let<t1, Affine, d1, c2, c3>, Let<d2, AddRelu, t0, t1>>,
      NormThen<LeakyRelu>, NormThen<Gelu>, NormThen<Silu>,
      // Its gradient.
      GradientAfterNorm<GeluGrad>, GradientAfterNorm<SiluGrad>,
      Recipe<Let<t0, Add, d0, d1>, Let<d3, ReluGrad, t0, d2>, Sum<Covariance, d3, d4, c0>, Sum<Covariance, d3, d5, c1>>,
      Recipe<Sum<Covariance, d0, d1, c0>>,
      Recipe<Let<t0, ReluGrad, d0, d1>, Sum<Covariance, t0, d2, c0>>,
      Recipe<Let<t0, Add, d0, d1>, Let<d3, ReluGrad, t0, d2>, Sum<Covariance, d3, d4, c0>>,
      Recipe<Let<d2, Blend, d0, c0, d1, c1, c2>>,
      Recipe<Let<t0, ReluGrad, d0, d1>, Let<d3, Blend, t0, c0, d2, c1, c2>>,
      // Its factors for each channel, forward and backward, which all else waits for.
      Recipe<Let<t0, Add, d0, s0>, Let<t1, Sqrt, t0>, Let<d1, Divide, s1, t1>, Let<d3, Multiply, d1, d2>,
             Let<t2, Multiply, d4, d3>, Let<d6, Subtract, d5, t2>, Let<d7, Divide, d3, s2>>,
      Recipe<Let<d2, Multiply, d0, d1>, Let<t0, Multiply, d3, d2>, Let<d4, Multiply, t0, d1>, Let<t1, Multiply, d4, d5>,
             Let<d7, Subtract, d6, t1>>>(signature);
  // clang-format on
}

}  // namespace hubel::cuda
