#pragma once

// The innermost loops, which are built once for each instruction set. Everything in this folder
// keeps clear of the standard library and has internal linkage, so that no shared inline function
// can come from a build for a wider set.
//
// Loads read whole vectors, up to a cache line past the values they need. "Padded" destinations
// are written in whole vectors too.

#include "graph/update.h"
#include "ops/formulas.h"

namespace hubel::cpu {

using Index = __INT64_TYPE__;

constexpr Index most_lanes = 16;
/// The rows of a matrix product's register tile.
constexpr Index tile_rows = 6;

/// Element (r, c) is at `r * stride + (c & mask)`. A mask of 0 repeats one vector along the row.
struct Rows {
  const float* data;
  Index stride, mask;
};

struct FormulaCall {
  Rows in[most_operands];
  float* out;
  Index out_stride, rows, columns;
  float p, q;
  /// How far past each operand and the result to prefetch.
  Index in_ahead[most_operands] = {}, out_ahead = 0;
};

struct SumCall {
  Rows in[3];
  double *first, *second;
  Index rows, columns;
};

/// Memory to prefetch while a product runs. It advances `step` bytes with each step in depth.
struct Stream {
  const char* at;
  Index step;
};

/// Stores `clamp(value * scale + shift + residual, low, high)` in `out`. The other pointers may be null.
/// With a `slope` from 0 to 1, the lower bound is that share of the value instead.
struct Finish {
  float* out;
  const float *scale = nullptr, *shift = nullptr, *residual = nullptr;
  float low = -__builtin_inff(), high = __builtin_inff(), slope = 0;
};

/// c[c_rows[r] + n] = sum over k of a[a_rows[r] + a_depth[k]] * b[k * b_stride + n], for at most
/// one panel of columns. `c` is padded. The tables let one routine serve every convolution.
struct Product {
  const float* a;
  const Index *a_rows, *a_depth;
  const float* b;
  Index b_stride;
  float* c;
  const Index* c_rows;
  Index rows, columns, depth;
  bool accumulate;
  Stream near, far;
  /// If given, row k of B is at `b + b_depth[k]`, the panel is full, and nothing is prefetched.
  const Index* b_depth;
  /// If given, the results go through this instead of into `c`, with row r at `finish_rows[r]`.
  const Finish* finish;
  const Index* finish_rows;
};

/// Where value (row, column) of a tile lies, with its channels side by side.
struct TileLayout {
  float* data;
  Index tile, row, column;
};

/// Winograd's F(tile x tile, kernel x kernel).
struct WinogradRule {
  int tile, kernel;
  /// Roughly how many times the rounding error of direct convolution it has.
  int error;
};
constexpr WinogradRule winograd_rules[] = {{2, 3, 2}, {3, 3, 2}, {4, 3, 4},  {5, 3, 8},  {6, 3, 16},
                                           {2, 5, 4}, {3, 5, 8}, {4, 5, 15}, {3, 6, 16}, {2, 7, 19}};
constexpr int winograd_rule_count = sizeof winograd_rules / sizeof(WinogradRule);

/// The destination is padded.
using Transform = void (*)(const TileLayout& to, const TileLayout& from, Index tiles, Index channels);
struct Transforms {
  Transform input, output, output_gradient, weight, weight_gradient;
};

/// Windows that slide over each channel apart. Tap t of pixel p is `in[in_pixels[p] + taps[t]]`.
struct Slide {
  const float* in;
  const Index *in_pixels, *taps;
  float* out;
  const Index* out_pixels;
  Index pixels, tap_count, channels;
  /// How far past each input to prefetch.
  Index ahead;
};

/// One output row of a depthwise convolution, from those of its filters' rows that lie inside the input.
struct FilterRow {
  const float *in, *weights;
  Index rows, row_stride, weight_stride;
  Index inputs, outputs, padding, channels;
  Finish finish;
};

/// The part of a pooling window that lies inside the input, along one axis.
struct Span {
  Index first, count, step;
  float reciprocal;
};

/// One row of pooling windows. The spans count pixels from `in` and from `in_grad`.
struct PoolRow {
  const float* in;
  Index in_row, in_pixel;
  /// The result or its gradient, and the input's gradient, with `channels` values for each pixel.
  float *out, *in_grad;
  Index grad_row, channels;
  Span rows;
  const Span* columns;
  Index windows;
  /// Whether the input's gradient is added to, instead of being written.
  bool adds;
  /// How far past each input to prefetch.
  Index ahead;
};

enum class Pooling : unsigned char { Max, Average, MaxGradient, AverageGradient };

/// Receptive fields as rows of `patches`. Tap t of pixel p is at `image[origins[p] + fields[p][t]]`.
struct Patches {
  float* image;
  const Index* origins;
  float* patches;
  Index stride;
  const Index* const* fields;
  /// A field that equals `square` can be copied in fewer, longer runs.
  const Index *square, *runs;
  Index run_count, run_floats, taps, channels, pixels;
};

/// c[r][n] = the dot product of row r of a and row n of b. `c` is written four columns at a time.
struct Dots {
  const float* a;
  const Index* a_rows;
  const float* b;
  const Index* b_rows;
  float* c;
  Index c_stride, rows, columns, depth;
  bool accumulate;
};

/// Output pixel p sums `weights[t] * in[offsets[t] + c]`, for t from `starts[p]` to `starts[p + 1]`.
struct Mix {
  const float* in;
  const Index *starts, *offsets;
  const float* weights;
  float* out;
  Index pixels, channels;
};

struct Routines {
  Index lanes;
  /// The most columns of one product.
  Index panel;
  void (*formula[formula_count])(const FormulaCall&);
  void (*sum[3])(const SumCall&);
  void (*multiply)(const Product&);
  void (*dots)(const Dots&);
  /// These copy taps into patches, and add patches to an image with padded pixels.
  void (*gather)(const Patches&);
  void (*scatter)(const Patches&);
  void (*mix)(const Mix&);
  void (*transpose)(float* to, Index to_stride, const float* from, Index from_stride, Index rows, Index columns);
  Transforms winograd[winograd_rule_count];
  /// `weights` has a row for each tap and a last one for the bias.
  void (*slide)(const Slide&, const float* weights, Index weight_stride);
  /// Adds the weights' gradients to padded rows laid out alike. `out` holds the result's gradient.
  /// The second is for shared weights, and may add a channel's share to any place in its row.
  void (*correlate[2])(const Slide&, double* sums, Index sum_stride);
  /// For widths of 3, 5 and 7, and strides of 1 and 2.
  void (*filter[3][2])(const FilterRow&);
  void (*pool[4])(const PoolRow&);
  /// Gives each row's maximum and its sum of exp(x - maximum). If `out` is given, it receives the
  /// softmax times the row's `scale`.
  void (*softmax)(const float* in, Index rows, Index columns, float* maxima, float* sums, float* out,
                  const float* scale);
  double (*squared_norm)(const float* values, Index count);
  void (*update)(const Update&, float gradient_scale, Index begin, Index end);
};

extern const Routines avx512_routines, avx2_routines, baseline_routines;

}  // namespace hubel::cpu
