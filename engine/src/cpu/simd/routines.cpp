// Built once for each instruction set, with HUBEL_ROUTINES naming its table.

#include "core/transpose.h"
#include "cpu/simd/filters.h"
#include "cpu/simd/patches.h"
#include "cpu/simd/product.h"
#include "cpu/simd/rowwise.h"
#include "cpu/simd/windows.h"
#include "cpu/simd/winograd.h"

namespace hubel::cpu {

#define HUBEL_FORMULA_LOOP(name, operands, costly) apply_formula<Formula::name>,

constinit const Routines HUBEL_ROUTINES{
    .lanes = lanes,
    .panel = tile_vectors * lanes,
    .formula = {HUBEL_FORMULAS(HUBEL_FORMULA_LOOP)},
    .sum = {sum_columns<SumKind::Plain>, sum_columns<SumKind::Moments>, sum_columns<SumKind::Covariance>},
    .multiply = multiply<>,
    .dots = dot_products,
    .gather = gather_patches,
    .scatter = scatter_patches,
    .mix = mix_pixels,
    .transpose = transpose_block<Vec>,
    .winograd = {transforms_of<0>, transforms_of<1>, transforms_of<2>, transforms_of<3>, transforms_of<4>,
                 transforms_of<5>, transforms_of<6>, transforms_of<7>, transforms_of<8>, transforms_of<9>},
    .slide = slide<>,
    .correlate = {correlate<false>, correlate<true>},
    .filter = {{filter_row<3, 1>, filter_row<3, 2>},
               {filter_row<5, 1>, filter_row<5, 2>},
               {filter_row<7, 1>, filter_row<7, 2>}},
    .pool = {pool_row<Pooling::Max>, pool_row<Pooling::Average>, pool_row<Pooling::MaxGradient>,
             pool_row<Pooling::AverageGradient>},
    .softmax = softmax_rows,
    .squared_norm = squared_norm,
    .update = update_weights,
};

}  // namespace hubel::cpu
