#pragma once

// The tiled matrix product that dense layers and all passes of convolution share. A block makes
// 128 x 64 results, and each of its warps 32 x 32.
//
// An operand is read by two indices, of which `inner` runs along memory: `outer(i)` and `inner(j)`
// decode them, and `address(group, outer, inner)` gives the element, or null for a zero.

#include "cuda/kernels.h"
#include "cuda/launch.cuh"
#include "cuda/tensor_cores.cuh"

namespace hubel::cuda {

constexpr int tile_rows = 128, tile_columns = 64, tile_depth = 32;

/// `deep` says whether memory runs along the depth, as in a row-major left factor.
template <bool deep>
struct Matrix {
  static constexpr bool inner_is_depth = deep;
  const float* data;
  Index stride, group_stride;

  __device__ Index outer(int i) const { return i * stride; }
  __device__ int inner(int j) const { return j; }
  __device__ const float* address(int group, Index line, int j) const { return data + group * group_stride + line + j; }
};

/// Where results go. A row's number counts images, their rows and their columns.
struct ResultLayout {
  Index group_stride, column_stride, pixel_stride, line_stride = 0, image_stride = 0, start = 0;
  Divisor<int> width = INT32_MAX, height = 1;
};

struct ProductShape {
  Index groups, rows, columns, depth;
};

/// One operand's way from memory, through registers, into shared memory.
template <class Operand, int size, bool vectors>
class Stage {
 public:
  static constexpr bool deep = Operand::inner_is_depth;
  /// The padding spreads a warp's reads over all banks.
  static constexpr int pitch = deep ? tile_depth + 4 : size + 8;
  static constexpr int floats = pitch * (deep ? size : tile_depth);

  __device__ explicit Stage(float* memory) : memory_(memory) {}

  /// Starts to load from (`first`, `depth`) on. What lies past `end` or `depth_end` is zero.
  __device__ void fetch(const Operand& operand, int group, int first, int end, int depth, int depth_end) {
    const int inner = (deep ? depth : first) + own_inner();
    const int inner_end = deep ? depth_end : end;
    HUBEL_DEVICE_UNROLL for (int i = 0; i < count; ++i) {
      const int outer = (deep ? first : depth) + own_outer(i);
      packs_[i] = Pack<4>::filled(0);
      if (outer >= (deep ? end : depth_end)) continue;
      const auto line = operand.outer(outer);
      HUBEL_DEVICE_UNROLL for (int j = 0; j < (vectors ? 1 : 4); ++j) {
        const float* const from =
            inner + j < inner_end ? operand.address(group, line, operand.inner(inner + j)) : nullptr;
        if (from == nullptr) continue;
        if constexpr (vectors) {
          packs_[i] = Pack<4>::load(from);
        } else {
          packs_[i][j] = *from;
        }
      }
    }
  }

  template <bool rounds>
  __device__ void publish() {
    HUBEL_DEVICE_UNROLL for (int i = 0; i < count; ++i) {
      HUBEL_DEVICE_UNROLL for (int j = 0; j < (rounds ? 4 : 0); ++j) packs_[i][j] = to_tf32(packs_[i][j]);
      packs_[i].store(memory_ + own_outer(i) * pitch + own_inner());
    }
  }

  __device__ float at(int index, int depth) const {
    return memory_[deep ? index * pitch + depth : depth * pitch + index];
  }

 private:
  static constexpr int packs_across = (deep ? tile_depth : size) / 4;
  static constexpr int count = size * tile_depth / 4 / threads;
  __device__ static int own_inner() { return static_cast<int>(threadIdx.x % packs_across) * 4; }
  __device__ static int own_outer(int i) {
    return static_cast<int>(threadIdx.x / packs_across) + i * (threads / packs_across);
  }

  float* memory_;
  Pack<4> packs_[count];
};

template <class A, class B, bool vectors, bool tensor_cores>
struct Tiles {
  using Left = Stage<A, tile_rows, vectors>;
  using Right = Stage<B, tile_columns, vectors>;
  /// As `multiply_add` holds them: two by four pieces of 16 x 8.
  using Results = float[2][4][4];

  A a;
  B b;
  float* result;
  ResultLayout layout;
  int rows, columns, depth, split_depth;
  Index split_stride;
  Divisor<int> column_tiles, row_tiles, splits;

  __device__ void operator()() const {
    auto group = static_cast<int>(blockIdx.x);
    const int left = column_tiles.take(group) * tile_columns;
    const int top = row_tiles.take(group) * tile_rows;
    const int split = splits.take(group);
    const int begin = split * split_depth;
    const int end = depth - begin < split_depth ? depth : begin + split_depth;
    const int warp_top = static_cast<int>(threadIdx.x / 32 % 4) * 32;
    const int warp_left = static_cast<int>(threadIdx.x / 128) * 32;

    Left first(shared<float>());
    Right second(shared<float>() + Left::floats);
    Results sums = {};
    HUBEL_DEVICE_ROLL for (int k = begin; k < end + tile_depth; k += tile_depth) {
      // The next piece is on its way while the last one is multiplied.
      if (k < end) {
        first.fetch(a, group, top, rows, k, end);
        second.fetch(b, group, left, columns, k, end);
      }
      if (k > begin && top + warp_top < rows && left + warp_left < columns)
        multiply(first, second, warp_top, warp_left, sums);
      if (k >= end) break;
      __syncthreads();
      first.template publish<tensor_cores>();
      second.template publish<tensor_cores>();
      __syncthreads();
    }
    store(result + layout.start + split * split_stride + group * layout.group_stride, top + warp_top, left + warp_left,
          sums);
  }

  __device__ static void multiply(const Left& first, const Right& second, int top, int left, Results& sums) {
    const int g = static_cast<int>(threadIdx.x % 32 / 4);
    const int t = static_cast<int>(threadIdx.x % 4);
    HUBEL_DEVICE_ROLL for (int base = 0; base < tile_depth; base += tensor_cores ? 8 : 2) {
      HUBEL_DEVICE_UNROLL for (int i = 0; i < 2; ++i) {
        const int row = top + 16 * i + g;
        HUBEL_DEVICE_UNROLL for (int j = 0; j < 4; ++j) {
          const int column = left + 8 * j;
          if constexpr (tensor_cores) {
            const int k = base + t;
            multiply_add(sums[i][j],
                         {first.at(row, k), first.at(row + 8, k), first.at(row, k + 4), first.at(row + 8, k + 4)},
                         {second.at(column + g, k), second.at(column + g, k + 4)});
          } else {
            HUBEL_DEVICE_UNROLL for (int term = 0; term < 8; ++term) {
              const int k = base + term / 4;
              sums[i][j][term % 4] += first.at(row + term % 4 / 2 * 8, k) * second.at(column + 2 * t + term % 2, k);
            }
          }
        }
      }
    }
  }

  __device__ void store(float* to, int top, int left, const Results& sums) const {
    HUBEL_DEVICE_UNROLL for (int i = 0; i < 4; ++i) {
      int row = top + 8 * i + static_cast<int>(threadIdx.x % 32 / 4);
      if (row >= rows) continue;
      Index offset = layout.width.take(row) * layout.pixel_stride;
      offset += layout.height.take(row) * layout.line_stride;
      offset += row * layout.image_stride;
      HUBEL_DEVICE_UNROLL for (int j = 0; j < 8; ++j) {
        const int column = left + j / 2 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + j % 2;
        if (column < columns) to[offset + column * layout.column_stride] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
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
    const Index wanted = std::max(std::min(ceil_div(256, tiles()), shape.depth / 128), shape.depth / 8192);
    split_depth_ = round_up(ceil_div(shape.depth, may_split ? std::clamp<Index>(wanted, 1, 256) : 1), tile_depth);
    splits_ = ceil_div(shape.depth, split_depth_);
    if (splits_ == 1) return;
    parts_ = room.take(splits_ * results());
    sum_ = Summation({{1, splits_, results()}}, room);
  }

  /// `vectors` promises that both operands' inner indices come in aligned fours.
  template <bool tensor_cores, class A, class B>
  void run(const A& a, const B& b, bool vectors, float* result, void* workspace) const {
    float* const to = splits_ > 1 ? parts_.in(workspace) : result;
    vectors ? launch_tiles<Tiles<A, B, true, tensor_cores>, 2>(a, b, to)
            : launch_tiles<Tiles<A, B, false, tensor_cores>, 1>(a, b, to);
    if (splits_ > 1) sum_(to, result, workspace);
  }

 private:
  Index results() const { return shape_.groups * shape_.rows * shape_.columns; }
  Index tiles() const {
    return shape_.groups * ceil_div(shape_.rows, tile_rows) * ceil_div(shape_.columns, tile_columns);
  }

  template <class Body, int least_blocks, class A, class B>
  void launch_tiles(const A& a, const B& b, float* to) const {
    launch<least_blocks>(Body{a, b, to, layout_, static_cast<int>(shape_.rows), static_cast<int>(shape_.columns),
                              static_cast<int>(shape_.depth), static_cast<int>(split_depth_), results(),
                              ceil_div(shape_.columns, tile_columns), ceil_div(shape_.rows, tile_rows), splits_},
                         tiles() * splits_, (Body::Left::floats + Body::Right::floats) * sizeof(float));
  }

  ProductShape shape_;
  ResultLayout layout_;
  Index split_depth_, splits_;
  Room::Part<float> parts_;
  Summation sum_;
};

}  // namespace hubel::cuda
