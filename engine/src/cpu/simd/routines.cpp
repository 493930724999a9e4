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

constexpr Routines HUBEL_ROUTINES{
    .lanes = lanes,
    .panel = tile_vectors * lanes,
    .formula = {HUBEL_FORMULAS(HUBEL_FORMULA_LOOP)},
    .sum = {sum_columns<SumKind::Plain>, sum_columns<SumKind::Moments>, sum_columns<SumKind::Covariance>},
    .multiply = multiply<>,
    .work_off = [](Backlog& backlog, Index steps) { work_off(backlog, steps); },
    .dots = dot_products,
    .gather = gather_patches,
    .scatter = scatter_patches,
    .mix = mix_pixels,
    .transpose = transpose_block<Vec>,
    .winograd = all_transforms<>(),
    .slide = slide<>,
    .correlate = {correlate<false>, correlate<true>},
    .filters = {filters_of<3>, filters_of<5>, filters_of<7>},
    .pool = {pool_row<Pooling::Max>, pool_row<Pooling::Average>, pool_row<Pooling::MaxGradient>,
             pool_row<Pooling::AverageGradient>},
    .softmax = softmax_rows,
    .squared_norm = squared_norm,
    .update = update_weights,
};

}  // namespace hubel::cpu
