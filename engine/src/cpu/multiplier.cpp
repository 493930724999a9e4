#include "cpu/multiplier.h"

#include "core/system.h"
#include "cpu/kernel.h"

namespace hubel::cpu {

void Multiplier::operator()(const Product& product) {
  // B's piece stays in the first cache while all rows pass it. If that is too small, it comes from the second.
  static const Index piece_bytes = system::level1_cache_bytes() >= 48 << 10 ? 32 << 10 : 64 << 10;
  const Index row_bytes = round_up(product.columns, simd_.lanes) * Index{sizeof(float)};
  if (product.depth * row_bytes <= piece_bytes) return simd_.multiply(product, backlog);
  const Index most = even_piece(product.depth, piece_bytes / row_bytes);
  for (Index i = 0; i < product.count; ++i) {
    for (Index k = 0; k < product.depth; k += most) {
      Product some = product;
      some.count = 1;
      some.a += i * product.a_step;
      some.a_depth += k;
      some.b += i * product.b_step + k * product.b_stride;
      some.c += i * product.c_step;
      some.depth = std::min(most, product.depth - k);
      some.accumulate = product.accumulate || k > 0;
      if (k + most < product.depth) some.finish = nullptr;
      simd_.multiply(some, backlog);
    }
  }
}

Dims multiples(Index count, Index stride) {
  Dims table(count);
  for (Index i = 0; i < count; ++i) table[i] = i * stride;
  return table;
}

void pack_matrix(const Routines& simd, float* to, Index to_stride, const float* from, Index row_stride,
                 Index column_stride, Index rows, Index columns) {
  if (column_stride != 1) return simd.transpose(to, to_stride, from, column_stride, columns, rows);
  simd.formula[static_cast<int>(Formula::Copy)](
      {{{from, row_stride, -1}}, to, to_stride, rows, columns, 0, 0, {rows * row_stride}});
}

}  // namespace hubel::cpu
