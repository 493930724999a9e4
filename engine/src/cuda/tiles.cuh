#pragma once

// The tiled matrix product that dense layers and all passes of convolution share. Each warp makes
// 32 x 32 results by itself, straight from memory, so narrow and shallow products waste little.
//
// An operand is read by two indices, of which `inner` runs along memory: `outer(group, i)` and
// `inner(j)` decode them, and `element(outer, inner)` finds it.
// `vectors` promises that the inner indices come in aligned fours.

#include "cuda/kernels.h"
#include "cuda/launch.cuh"
#include "cuda/tensor_cores.cuh"

namespace hubel::cuda {

constexpr int tile_side = 32, tile_depth = 16, warps = threads / 32;

/// One that does not exist is zero.
struct Element {
  const float* address;
  bool exists = true;
};

/// `deep` says whether memory runs along the depth, as in a row-major left factor.
template <bool deep>
struct Matrix {
  static constexpr bool inner_is_depth = deep;
  Matrix(const float* values, Index row_stride, Index between_groups)
      : data(values),
        stride(row_stride),
        group_stride(between_groups),
        vectors(stride % 4 == 0 && group_stride % 4 == 0) {}

  __device__ const float* outer(int group, int i) const { return data + group * group_stride + i * stride; }
  __device__ int inner(int j) const { return j; }
  __device__ Element element(const float* line, int j) const { return {line + j}; }

  const float* data;
  Index stride, group_stride;
  bool vectors;
};

/// Where results go. A row's number counts images, their rows and their columns, and its results are neighbours.
struct ResultLayout {
  Index group_stride, pixel_stride, line_stride = 0, image_stride = 0, start = 0;
  Divisor<int> width = INT32_MAX, height = 1;
};

struct ProductShape {
  Index groups, rows, columns, depth;
};

/// A thread's 4 x 4 part of an operand's tile, as [index][depth].
using Fragment = float[4][4];

/// With g = lane / 4, a thread holds four indices from here on. The order puts four neighbouring
/// columns of the result in one thread. Its four depths start at lane % 4 * 4.
__device__ inline int first_index(int g) { return g % 2 * 16 + g / 2 * 4; }

template <class Operand>
class FragmentReader {
 public:
  static constexpr bool deep = Operand::inner_is_depth;

  /// Indices from `end` on repeat others, since their results are dropped.
  __device__ FragmentReader(const Operand& operand, int group, int first, int end) : operand_(operand), group_(group) {
    HUBEL_DEVICE_UNROLL for (int i = 0; i < 4; ++i) {
      const int index = first + i < end ? first + i : 0;
      if constexpr (deep) {
        fixed_[i] = operand.outer(group, index);
      } else {
        fixed_[i] = operand.inner(index);
      }
    }
  }

  /// Depths from `end` on are zero.
  __device__ void read(int first, int end, Fragment& values) const {
    if (operand_.vectors) return read_vectors(first, end, values);
    HUBEL_DEVICE_UNROLL for (int k = 0; k < 4; ++k) {
      const auto depth = moving(std::min(first + k, end - 1));
      HUBEL_DEVICE_UNROLL for (int i = 0; i < 4; ++i) {
        const Element from = element(fixed_[i], depth);
        values[i][k] = from.exists && first + k < end ? *from.address : 0;
      }
    }
  }

 private:
  using Outer = decltype(std::declval<Operand>().outer(0, 0));
  using Inner = decltype(std::declval<Operand>().inner(0));
  using Fixed = std::conditional_t<deep, Outer, Inner>;
  using Moving = std::conditional_t<deep, Inner, Outer>;

  __device__ void read_vectors(int first, int end, Fragment& values) const {
    HUBEL_DEVICE_UNROLL for (int line = 0; line < 4; ++line) {
      const int depth = deep ? first : first + line;
      const Element from = element(fixed_[deep ? line : 0], moving(depth < end ? depth : 0));
      const Pack<4> pack = from.exists && depth < end ? Pack<4>::load(from.address) : Pack<4>::filled(0);
      HUBEL_DEVICE_UNROLL for (int j = 0; j < 4; ++j)(deep ? values[line][j] : values[j][line]) = pack[j];
    }
  }

  __device__ Moving moving(int depth) const {
    if constexpr (deep) {
      return operand_.inner(depth);
    } else {
      return operand_.outer(group_, depth);
    }
  }

  __device__ Element element(const Fixed& index, const Moving& depth) const {
    if constexpr (deep) {
      return operand_.element(index, depth);
    } else {
      return operand_.element(depth, index);
    }
  }

  const Operand& operand_;
  int group_;
  Fixed fixed_[4];
};

/// A thread's results: its four rows, by four columns from lane % 4 * 4 on in each half of the tile.
using TileSums = Pack<4>[4][2];

__device__ inline void multiply_on_tensor_cores(Fragment& a, Fragment& b, TileSums& sums) {
  HUBEL_DEVICE_UNROLL for (int i = 0; i < 16; ++i) {
    a[i / 4][i % 4] = to_tf32(a[i / 4][i % 4]);
    b[i / 4][i % 4] = to_tf32(b[i / 4][i % 4]);
  }
  HUBEL_DEVICE_UNROLL for (int piece = 0; piece < 16; ++piece) {
    const int k = piece / 8 * 2;
    const int i = piece / 4 % 2 * 2;
    const int j = piece % 4;
    float c[4] = {sums[i][0][j], sums[i][1][j], sums[i + 1][0][j], sums[i + 1][1][j]};
    multiply_add(c, {a[i][k], a[i + 1][k], a[i][k + 1], a[i + 1][k + 1]}, {b[j][k], b[j][k + 1]});
    HUBEL_DEVICE_UNROLL for (int n = 0; n < 4; ++n) sums[i + n / 2][n % 2][j] = c[n];
  }
}

/// Where a warp's threads show each other their fragments, as [operand][depth][four indices].
using Staging = Pack<4>[2][tile_depth][tile_side / 4];

__device__ inline void multiply_in_float32(const Fragment& a, const Fragment& b, TileSums& sums) {
  Staging& staged = shared<Staging>()[threadIdx.x / 32];
  const int own = first_index(static_cast<int>(threadIdx.x % 32 / 4)) / 4;
  const int t = static_cast<int>(threadIdx.x % 4);
  // Each four depths are rotated further, which spreads the writes over all banks.
  const auto at = [&](int operand, int depth, int pack) -> Pack<4>& {
    return staged[operand][depth][pack ^ depth / 4];
  };
  __syncwarp();
  HUBEL_DEVICE_UNROLL for (int k = 0; k < 4; ++k) {
    at(0, 4 * t + k, own) = {a[0][k], a[1][k], a[2][k], a[3][k]};
    at(1, 4 * t + k, own) = {b[0][k], b[1][k], b[2][k], b[3][k]};
  }
  __syncwarp();
  HUBEL_DEVICE_ROLL for (int depth = 0; depth < tile_depth; depth += 2) {
    HUBEL_DEVICE_UNROLL for (int step = 0; step < 4; ++step) {
      const Pack<4> left = at(0, depth + step / 2, own);
      const Pack<4> right = at(1, depth + step / 2, step % 2 * 4 + t);
      HUBEL_DEVICE_UNROLL for (int i = 0; i < 16; ++i) sums[i / 4][step % 2][i % 4] += left[i / 4] * right[i % 4];
    }
  }
}

template <class A, class B, bool tensor_cores>
struct Tiles {
  A a;
  B b;
  float* result;
  ResultLayout layout;
  int rows, columns, depth, split_depth, groups;
  Index split_stride;
  Divisor<int> column_tiles, row_tiles, splits;

  __device__ void operator()() const {
    auto group = static_cast<int>(blockIdx.x * warps + threadIdx.x / 32);
    const int left = column_tiles.take(group) * tile_side;
    const int top = row_tiles.take(group) * tile_side;
    const int split = splits.take(group);
    if (group >= groups) return;
    const int begin = split * split_depth;
    const int end = depth - begin < split_depth ? depth : begin + split_depth;
    const int own_index = first_index(static_cast<int>(threadIdx.x % 32 / 4));
    const int own_depth = static_cast<int>(threadIdx.x % 4) * 4;

    const FragmentReader first(a, group, top + own_index, rows);
    const FragmentReader second(b, group, left + own_index, columns);
    TileSums sums = {};
    HUBEL_DEVICE_ROLL for (int k = begin; k < end; k += tile_depth) {
      Fragment of_a;
      Fragment of_b;
      first.read(k + own_depth, end, of_a);
      second.read(k + own_depth, end, of_b);
      if constexpr (tensor_cores) {
        multiply_on_tensor_cores(of_a, of_b, sums);
      } else {
        multiply_in_float32(of_a, of_b, sums);
      }
    }
    store(result + layout.start + split * split_stride + group * layout.group_stride, top + own_index, left + own_depth,
          sums);
  }

  __device__ void store(float* to, int top, int left, const TileSums& sums) const {
    HUBEL_DEVICE_UNROLL for (int i = 0; i < 4; ++i) {
      int row = top + i;
      if (row >= rows) break;
      float* line = to + layout.width.take(row) * layout.pixel_stride;
      line += layout.height.take(row) * layout.line_stride;
      line += row * layout.image_stride;
      HUBEL_DEVICE_UNROLL for (int half = 0; half < 2; ++half) {
        const int column = left + 16 * half;
        // Every stride of a layout is a multiple of its columns.
        if (columns % 4 == 0 && column < columns) sums[i][half].store(line + column);
        HUBEL_DEVICE_UNROLL for (int j = 0; j < 4; ++j) {
          if (columns % 4 != 0 && column + j < columns) line[column + j] = sums[i][half][j];
        }
      }
    }
  }
};

/// A product of one shape. With too few tiles for a GPU it splits the depth, and adds the parts in order.
class TiledProduct {
 public:
  /// `may_split` needs results that fill their memory.
  TiledProduct(const ProductShape& shape, const ResultLayout& layout, bool may_split, Room& room)
      : shape_(shape), layout_(layout) {
    require(std::max({shape.rows, shape.columns, shape.depth}) < (Index{1} << 31) - (1 << 24), "cuda",
            "a convolution or a matrix product has about 2^31 rows or more; use a smaller batch");
    // Long sums are split too, which bounds their rounding error.
    const Index wanted = std::max(std::min(2048 / tiles(), shape.depth / 64), std::min<Index>(shape.depth / 8192, 256));
    split_depth_ = round_up(ceil_div(shape.depth, may_split ? std::max<Index>(wanted, 1) : 1), tile_depth);
    splits_ = ceil_div(shape.depth, split_depth_);
    require(tiles() * splits_ < INT32_MAX - warps, "cuda", "a tensor is too large for one launch; use a smaller batch");
    if (splits_ == 1) return;
    parts_ = room.take(splits_ * results());
    sum_ = Summation({{1, splits_, results()}}, room);
  }

  template <bool tensor_cores, class A, class B>
  void run(const A& a, const B& b, float* result, void* workspace) const {
    float* const to = splits_ > 1 ? parts_.in(workspace) : result;
    launch(Tiles<A, B, tensor_cores>{a, b, to, layout_, static_cast<int>(shape_.rows), static_cast<int>(shape_.columns),
                                     static_cast<int>(shape_.depth), static_cast<int>(split_depth_),
                                     static_cast<int>(shape_.groups), results(), ceil_div(shape_.columns, tile_side),
                                     ceil_div(shape_.rows, tile_side), splits_},
           ceil_div(tiles() * splits_, warps), tensor_cores ? 0 : warps * sizeof(Staging));
    if (splits_ > 1) sum_(to, result, workspace);
  }

 private:
  Index results() const { return shape_.groups * shape_.rows * shape_.columns; }
  Index tiles() const { return shape_.groups * ceil_div(shape_.rows, tile_side) * ceil_div(shape_.columns, tile_side); }

  ProductShape shape_;
  ResultLayout layout_;
  Index split_depth_, splits_;
  Room::Part<float> parts_;
  Summation sum_;
};

}  // namespace hubel::cuda
