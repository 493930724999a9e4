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

struct Stretch {
  const char* at;
  Index bytes;
};

/// Memory to prefetch while other work runs, at about `pace` bytes for each of its steps.
struct Backlog {
  Stretch *next, *end;
  Index pace;
};

/// A clamp. With a `slope` from 0 to 1, the lower bound is that share of the value instead.
struct Activation {
  float low = -__builtin_inff(), high = __builtin_inff(), slope = 0;
};

/// Reads `in`. With a scale it reads `activation(in * scale + shift)`, or else with `other`
/// `in * scale + other * other_scale + shift`.
struct Start {
  const float* in;
  const float *scale = nullptr, *shift = nullptr, *other = nullptr, *other_scale = nullptr;
  Activation activation = {};
};

/// Stores `activation(value * scale + shift + residual)` in `out`. The other pointers may be null. With a `gate`,
/// it stores `value + residual` times a rectifier's gradient at `gate * scale + shift`.
struct Finish {
  float* out;
  const float *scale = nullptr, *shift = nullptr, *residual = nullptr, *gate = nullptr;
  Activation activation = {};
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
  bool accumulate = false;
  /// A stack of products, with the distances between their matrices.
  Index count = 1, a_step = 0, b_step = 0, c_step = 0;
  /// If given, the results go through this instead of into `c`, with row r at `finish_rows[r]`.
  const Finish* finish = nullptr;
  const Index* finish_rows = nullptr;
  /// If given, row k of B is at `b + b_depth[k]`, the panel is full, and nothing is prefetched.
  const Index* b_depth = nullptr;
};

/// A square of pixels with their channels side by side. Only the rows and columns with a bit exist; others read as 0.
struct Tile {
  Index offset, row, column;
  unsigned rows, columns;
};

/// Transformed value v of tile t is at `planes[v * plane + t * row]`, with padded channels.
struct Tiles {
  const Tile* list;
  Index count, channels;
  float* planes;
  Index row, plane;
  /// For weights: from one tile to the next, so that later ones can be prefetched.
  Index stride = 0;
};

/// Winograd's F(tile x tile, kernel x kernel).
struct WinogradRule {
  int tile, kernel;
  /// Its measured rounding error, roughly in multiples of direct convolution's.
  int error;
};
constexpr WinogradRule winograd_rules[] = {{3, 2, 2},  {4, 2, 2}, {5, 2, 4}, {6, 2, 9},  {7, 2, 19}, {2, 3, 2},
                                           {3, 3, 2},  {4, 3, 4}, {5, 3, 8}, {6, 3, 16}, {3, 4, 4},  {4, 4, 8},
                                           {5, 4, 16}, {2, 5, 4}, {3, 5, 8}, {4, 5, 15}, {3, 6, 16}, {2, 7, 19}};
constexpr int winograd_rule_count = sizeof winograd_rules / sizeof(WinogradRule);

using Spread = void (*)(const Tiles&, const Start&);
using Gather = void (*)(const Tiles&, const Finish&);
struct Transforms {
  Spread input, output_gradient, weight;
  Gather output, weight_gradient;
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

constexpr int most_filter_rows = 7;

/// One output row of a depthwise convolution, from those of the kernel's rows that meet the input.
struct FilterRow {
  const float* in[most_filter_rows];
  Index kernel_rows[most_filter_rows], rows;
  /// The weights, and sums of each tap's inputs times `other` at the output's place. Their rows are padded.
  const float* weights;
  float* gradients;
  Index weight_stride, inputs, outputs, padding, channels;
  Start other;
  Finish finish;
};

enum class FilterTask : unsigned char { Outputs, Weights, Both };
/// The backlog's steps are output vectors.
using FilterRoutine = void (*)(const FilterRow&, Backlog&);
/// For strides of 1 and 2, and for each task.
struct Filters {
  FilterRoutine forward[2], backward[2][3];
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
  void (*multiply)(const Product&, Backlog&);
  void (*work_off)(Backlog&, Index steps);
  void (*dots)(const Dots&);
  /// These copy taps into patches, and add patches to an image with padded pixels.
  void (*gather)(const Patches&);
  void (*scatter)(const Patches&);
  void (*mix)(const Mix&);
  void (*transpose)(float* to, Index to_stride, const float* from, Index from_stride, Index rows, Index columns);
  /// One for each of `winograd_rules`.
  const Transforms* winograd;
  /// `weights` has a row for each tap and a last one for the bias.
  void (*slide)(const Slide&, const float* weights, Index weight_stride);
  /// Adds the weights' gradients to padded rows laid out alike. `out` holds the result's gradient.
  /// The second is for shared weights, and may add a channel's share to any place in its row.
  void (*correlate[2])(const Slide&, double* sums, Index sum_stride);
  /// For widths of 3, 5 and 7.
  Filters filters[3];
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
