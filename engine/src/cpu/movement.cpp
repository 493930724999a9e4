// Kernels that move or convert elements.

#include <cmath>

#include "core/copy.h"
#include "cpu/kernel.h"

namespace hubel::cpu {
namespace {

/// A strided copy from one of the anchor's inputs into its output. The starts count elements.
struct Move {
  Move(const Job& job, size_t input, const Dims& dims, const Dims& to_strides, const Dims& from_strides,
       Index to_start = 0, Index from_start = 0)
      : from(job.anchor->inputs[input]),
        to(job.anchor->outputs[0]),
        dtype(job.graph->values[to].type.dtype),
        copy(dims, to_strides, from_strides, dtype),
        to_bytes(to_start * item_bytes(dtype)),
        from_bytes(from_start * item_bytes(dtype)) {}

  void operator()(Buffers buffers, void* /*workspace*/) const {
    copy(buffer<std::byte>(buffers, to) + to_bytes, buffer<std::byte>(buffers, from) + from_bytes);
  }

  ValueId from, to;
  DType dtype;
  StridedCopy copy;
  Index to_bytes, from_bytes;
};

const TensorType& input_type(const Job& job) { return job.graph->values[job.anchor->inputs[0]].type; }
const TensorType& output_type(const Job& job) { return job.graph->values[job.anchor->outputs[0]].type; }

/// The first element and the strides of the lattice that the attributes lay over a tensor.
std::pair<Index, Dims> lattice_in(const Dims& dims, const Dims& ints) {
  Dims strides = stored_strides(dims);
  Index start = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    start += ints[dims.size() + axis] * strides[axis];
    strides[axis] *= ints[2 * dims.size() + axis];
  }
  return {start, strides};
}

/// Both directions run over the axes (N, C, a, b, H, W), where a and b count within a block of pixels.
Move shuffle(const Job& job, bool spreads) {
  const Dims& deep = (spreads ? input_type(job) : output_type(job)).dims;
  const Index r = job.anchor->ints[0];
  const Dims d = stored_strides(deep);
  const Dims w = stored_strides((spreads ? output_type(job) : input_type(job)).dims);
  const Dims in_channels{d[0], r * r, r, 1, d[2], d[3]};
  const Dims in_plane{w[0], 1, w[2], w[3], r * w[2], r * w[3]};
  return {job,
          0,
          {deep[0], deep[1] / (r * r), r, r, deep[2], deep[3]},
          spreads ? in_plane : in_channels,
          spreads ? in_channels : in_plane};
}

/// Joins along the innermost axis, a few rows of all inputs at a time, so that the result is passed once.
KernelPointer join_rows(const Job& job) {
  Dims widths;
  for (const ValueId input : job.anchor->inputs) widths.push_back(inner_size(job.graph->dims(input)));
  return simple_kernel([widths, node = job.anchor, width = inner_size(output_type(job).dims),
                        count = output_type(job).elements()](Buffers buffers, void*) {
    const Index height = ceil_div(2048, width);
    parallel_ranges(ceil_div(count / width, height), count, [&](Range blocks) {
      for (Index block = blocks.begin; block < blocks.end; ++block) {
        const Range rows = piece(count / width, height, block);
        float* to = buffer(buffers, node->outputs[0]) + rows.begin * width;
        for (size_t i = 0; i < widths.size(); to += widths[i++]) {
          copy_rows(to, width, buffer(buffers, node->inputs[i]) + rows.begin * widths[i], widths[i], rows.size(),
                    widths[i]);
        }
      }
    });
  });
}

/// A float that no integer holds, NaN included, converts as 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && !std::is_floating_point_v<To>) {
    return std::abs(value) < 0x1p63 ? static_cast<To>(static_cast<std::int64_t>(value)) : 0;
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

KernelPointer prepare_cast(const Job& job) {
  return simple_kernel(
      [node = job.anchor, from_type = input_type(job), to_type = output_type(job).dtype](Buffers buffers, void*) {
        with_type(from_type.dtype, [&]<class From>(From) {
          with_type(to_type, [&]<class To>(To) {
            const From* const from = buffer<From>(buffers, node->inputs[0]);
            To* const to = buffer<To>(buffers, node->outputs[0]);
            parallel_ranges(from_type.elements(), from_type.elements(), [&](Range range) {
              std::transform(from + range.begin, from + range.end, to + range.begin, convert<To, From>);
            });
          });
        });
      });
}

KernelPointer prepare_relayout(const Job& job) {
  const bool from_images = input_type(job).dims.size() == 4;
  const Dims& dims = (from_images ? input_type(job) : output_type(job)).dims;
  const Dims stored = stored_strides(dims);
  const Dims row_major = row_major_strides(dims);
  return simple_kernel(Move(job, 0, dims, from_images ? row_major : stored, from_images ? stored : row_major));
}

KernelPointer prepare_permute(const Job& job) {
  const Dims strides = stored_strides(input_type(job).dims);
  Dims permuted;
  for (const Index axis : job.anchor->ints) permuted.push_back(strides[axis]);
  const Dims& dims = output_type(job).dims;
  return simple_kernel(Move(job, 0, dims, stored_strides(dims), permuted));
}

KernelPointer prepare_window(const Job& job) {
  const auto [start, strides] = lattice_in(input_type(job).dims, job.anchor->ints);
  const Dims& dims = output_type(job).dims;
  return simple_kernel(Move(job, 0, dims, stored_strides(dims), strides, 0, start));
}

KernelPointer prepare_embed(const Job& job) {
  const TensorType& type = output_type(job);
  const auto [start, strides] = lattice_in(type.dims, job.anchor->ints);
  const Dims& dims = input_type(job).dims;
  return simple_kernel([move = Move(job, 0, dims, strides, stored_strides(dims), start),
                        fill = StridedCopy({type.elements()}, {1}, {0}, type.dtype),
                        value = job.anchor->reals[0]](Buffers buffers, void* workspace) {
    with_type(move.dtype, [&]<class T>(T) {
      const T filler = convert<T>(value);
      fill(buffers[move.to], &filler);
    });
    move(buffers, workspace);
  });
}

KernelPointer prepare_pixel_shuffle(const Job& job) { return simple_kernel(shuffle(job, true)); }
KernelPointer prepare_pixel_unshuffle(const Job& job) { return simple_kernel(shuffle(job, false)); }

KernelPointer prepare_windows(const Job& job) {
  const Dims& x = input_type(job).dims;
  const Dims& ints = job.anchor->ints;
  const Index across = (x[3] - ints[1]) / ints[3] + 1;
  const Dims to = stored_strides(output_type(job).dims);
  const Dims from = stored_strides(x);
  return simple_kernel(Move(job, 0, {x[0], x[1], ints[0], ints[1], output_type(job).dims[3] / across, across},
                            {to[0], to[1], ints[1] * to[2], to[2], across * to[3], to[3]},
                            {from[0], from[1], from[2], from[3], ints[2] * from[2], ints[3] * from[3]}));
}

KernelPointer prepare_cat(const Job& job) {
  const Dims strides = stored_strides(output_type(job).dims);
  const int axis = checked_axis("cat", job.anchor->ints[0], std::ssize(strides));
  if (axis == inner_axis(output_type(job).dims) && output_type(job).dtype == DType::Float32) return join_rows(job);
  std::vector<Move> moves;
  Index start = 0;
  for (size_t input = 0; input < job.anchor->inputs.size(); ++input) {
    const Dims& dims = job.graph->dims(job.anchor->inputs[input]);
    moves.emplace_back(job, input, dims, strides, stored_strides(dims), start);
    start += dims[axis] * strides[axis];
  }
  return simple_kernel([moves](Buffers buffers, void* workspace) {
    for (const Move& move : moves) move(buffers, workspace);
  });
}

}  // namespace hubel::cpu
