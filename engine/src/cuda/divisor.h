#pragma once

// From a thread's number to its place in a tensor.

#include <bit>
#include <type_traits>

#include "core/shape.h"
#include "core/shared.h"

namespace hubel::cuda {

constexpr int threads = 256;

/// Divides any number from 0 to T's largest by a multiplication: a GPU has no instruction for dividing.
template <class T>
class Divisor {
 public:
  Divisor(Index value = 1)
      : value_(static_cast<T>(value)),
        shift_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value - 1)))),
        magic_(static_cast<Unsigned>((Wide{1} << (bits - 1 + shift_)) / static_cast<Wide>(value) + 1)) {}

  HUBEL_SHARED T value() const { return value_; }

  /// Leaves the quotient in `number`, and gives the remainder.
  HUBEL_SHARED T take(T& number) const {
    const Unsigned twice = static_cast<Unsigned>(number) << 1;
    const auto quotient = static_cast<T>(static_cast<Unsigned>(Wide{twice} * magic_ >> bits) >> shift_);
    const T rest = number - quotient * value_;
    number = quotient;
    return rest;
  }

 private:
  static constexpr int bits = 8 * sizeof(T);
  using Unsigned = std::make_unsigned_t<T>;
  using Wide = std::conditional_t<bits == 32, std::uint64_t, __uint128_t>;
  T value_;
  int shift_;
  Unsigned magic_;
};

/// Lays blocks over rows of channels. A thread keeps its `width` columns, and steps through rows.
struct RowGrid {
  RowGrid() = default;
  /// Each thread takes about `rows_each` rows, or more if there would be over `most_parts` blocks down.
  RowGrid(Index row_count, Index column_count, Index rows_each, Index most_parts)
      : rows(row_count), columns(column_count), width(columns % 4 == 0 ? 4 : 1) {
    const Index packs = columns / width;
    const Index blocks_across = ceil_div(packs, threads);
    across = ceil_div(packs, blocks_across);
    column_blocks = blocks_across;
    down = threads / across.value();
    parts = std::min(ceil_div(rows, down * rows_each), most_parts);
  }

  Index blocks() const { return parts * column_blocks.value(); }

  struct Place {
    int part, lane;
    /// An idle thread's first row lies past the end.
    Index row, column;
    bool active;
  };

  HUBEL_SHARED Place place(int block, int thread) const {
    const Index column_block = column_blocks.take(block);
    const Index column = (column_block * across.value() + across.take(thread)) * width;
    const bool active = thread < down && column < columns;
    return {block, thread, active ? Index{block} * down + thread : rows, column, active};
  }
  HUBEL_SHARED Index row_step() const { return parts * down; }

  Index rows = 0, columns = 0, parts = 0;
  int width = 1, down = 1;
  Divisor<int> across, column_blocks;
};

}  // namespace hubel::cuda
