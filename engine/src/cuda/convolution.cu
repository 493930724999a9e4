// The three passes of convolution as tiled products, one of whose factors is gathered from the images.

#include <numeric>
#include <optional>

#include "cuda/fields.h"
#include "cuda/libraries.h"
#include "cuda/tiles.cuh"
#include "hubel/runtime.h"

namespace hubel::cuda {
namespace {

/// Along one axis, tap `k` of position `i` reads `origin + i * stride + k * step`, if that lies below `size`.
struct Reach {
  int size, origin, stride, step;
  Divisor<int> positions, taps;
};

/// Receptive fields. The outer index is a pixel, and the inner one counts taps and their channels.
template <bool deep>
struct Patches {
  static constexpr bool inner_is_depth = deep;
  const float* data;
  Reach rows, columns;
  Divisor<int> group_channels;
  int channels;
  /// Null for square fields.
  const std::uint8_t* templates;

  struct Pixel {
    int number, image, y, x;
  };
  struct Tap {
    int number, y, x, channel;
  };

  __device__ Pixel outer(int number) const {
    int image = number;
    const int x = columns.origin + columns.positions.take(image) * columns.stride;
    const int y = rows.origin + rows.positions.take(image) * rows.stride;
    return {number, image, y, x};
  }

  __device__ Tap inner(int number) const {
    const int channel = group_channels.take(number);
    int k = number;
    const int x = columns.taps.take(k) * columns.step;
    return {number, k * rows.step, x, channel};
  }

  __device__ const float* address(int group, const Pixel& pixel, const Tap& tap) const {
    int y = pixel.y + tap.y;
    int x = pixel.x + tap.x;
    if (templates != nullptr) {
      const Shift shift =
          template_shift(templates[Index{pixel.number} * (rows.taps.value() * columns.taps.value()) + tap.number]);
      y += shift.down;
      x += shift.right;
    }
    if (y < 0 || y >= rows.size || x < 0 || x >= columns.size) return nullptr;
    return data + ((Index{pixel.image} * rows.size + y) * columns.size + x) * channels +
           group * group_channels.value() + tap.channel;
  }
};

/// The weights of some taps, for the input gradient. The outer index counts those taps and their filters.
struct TapWeights {
  static constexpr bool inner_is_depth = false;
  const float* data;
  Divisor<int> filters, taps_across;
  Index filter_stride, row_stride, column_stride;

  __device__ Index outer(int number) const {
    const Index offset = filters.take(number) * filter_stride;
    const int across = taps_across.take(number);
    return offset + number * row_stride + across * column_stride;
  }
  __device__ int inner(int channel) const { return channel; }
  __device__ const float* address(int group, Index line, int channel) const {
    return data + Index{group} * filters.value() * filter_stride + line + channel;
  }
};

int narrow(Index number) {
  require(std::abs(number) < 1 << 30, "cuda", "a convolution spans 2^30 pixels or channels, or more");
  return static_cast<int>(number);
}

Reach forward_reach(const SlidingAxis& a) {
  return {narrow(a.input), narrow(-a.padding), narrow(a.stride), narrow(a.dilation), a.output, a.kernel};
}

/// The inputs `first + i * stride` along one axis, and the taps `first_tap + k * tap_step` that read them.
struct Phase {
  Index first, first_tap, tap_step;
  Reach reach;
};

/// A strided convolution's input gradient is a small dense one for each phase that any tap reads.
std::vector<Phase> phases(const SlidingAxis& a) {
  const Index tap_step = a.stride / std::gcd(a.stride, a.dilation);
  std::vector<Phase> all;
  for (Index tap = 0; tap < std::min(tap_step, a.kernel); ++tap) {
    const Index first = floor_mod(tap * a.dilation - a.padding, a.stride);
    if (first >= a.input) continue;
    all.push_back({first,
                   tap,
                   tap_step,
                   {narrow(a.output), narrow((first + a.padding - tap * a.dilation) / a.stride), 1,
                    narrow(-tap_step * a.dilation / a.stride), ceil_div(a.input - first, a.stride),
                    ceil_div(a.kernel - tap, tap_step)}});
  }
  return all;
}

class Convolution final : public Kernel {
 public:
  Convolution(const Job& job, const SlidingShape& shape, Pass pass)
      : node_(*job.anchor),
        s_(shape),
        pass_(pass),
        channels_(narrow(shape.in_channels) / shape.groups),
        filters_(narrow(shape.out_channels) / shape.groups),
        field_(shape.rows.kernel * shape.columns.kernel * channels_),
        tensor_cores_(get_allow_tf32() && has_tensor_cores()) {
    for (const SlidingAxis& axis : {s_.rows, s_.columns})
      narrow(axis.input + 2 * axis.padding + axis.kernel * axis.dilation);
    if (DynamicFields::are_in(job)) fields_.emplace(job, shape, room_);
    const Index pixels = s_.batch * s_.rows.output * s_.columns.output;
    if (pass == Pass::Forward) {
      products_.emplace_back(ProductShape{s_.groups, pixels, filters_, field_},
                             ResultLayout{filters_, 1, s_.out_channels}, true, room_);
    } else if (pass == Pass::WeightGrad) {
      products_.emplace_back(ProductShape{s_.groups, field_, filters_, pixels},
                             ResultLayout{filters_ * field_, field_, 1}, true, room_);
    } else if (fields_) {
      tap_grads_ = room_.take(pixels * field_);
      products_.emplace_back(ProductShape{1, pixels, field_, filters_}, ResultLayout{0, 1, field_}, true, room_);
    } else {
      plan_phases();
    }
    workspace_bytes = room_.bytes();
    checks_values = fields_.has_value();
    algorithm = tensor_cores_ ? "tiled tf32" : "tiled";
  }

  void run(Buffers buffers, void* workspace) const override {
    tensor_cores_ ? run<true>(buffers, workspace) : run<false>(buffers, workspace);
  }

 private:
  void plan_phases() {
    const Index line = s_.columns.input * s_.in_channels;
    for (const Phase& down : phases(s_.rows)) {
      for (const Phase& across : phases(s_.columns)) {
        const Index pixels = Index{down.reach.positions.value()} * across.reach.positions.value();
        const Index taps = Index{down.reach.taps.value()} * across.reach.taps.value();
        unreached_ -= pixels;
        phases_.emplace_back(down, across);
        products_.emplace_back(ProductShape{s_.groups, s_.batch * pixels, channels_, taps * filters_},
                               ResultLayout{channels_, 1, s_.columns.stride * s_.in_channels, s_.rows.stride * line,
                                            s_.rows.input * line, down.first * line + across.first * s_.in_channels,
                                            across.reach.positions, down.reach.positions},
                               pixels == s_.rows.input * s_.columns.input, room_);
      }
    }
  }

  template <bool deep>
  Patches<deep> patches(const float* x, const std::uint8_t* templates) const {
    return {x, forward_reach(s_.rows), forward_reach(s_.columns), channels_, narrow(s_.in_channels), templates};
  }

  template <bool tensor_cores>
  void run(Buffers buffers, void* workspace) const {
    const float* const first = buffer(buffers, node_.inputs[0]);
    const float* const second = buffer(buffers, node_.inputs[1]);
    float* const result = buffer(buffers, node_.outputs[0]);
    const std::uint8_t* const templates = fields_ ? fields_->resolve(buffers, workspace) : nullptr;
    const bool vectors = channels_ % 4 == 0 && (pass_ == Pass::Forward || filters_ % 4 == 0);
    if (pass_ == Pass::Forward) {
      products_[0].run<tensor_cores>(patches<true>(first, templates), Matrix<true>{second, field_, filters_ * field_},
                                     vectors, result, workspace);
    } else if (pass_ == Pass::WeightGrad) {
      products_[0].run<tensor_cores>(patches<false>(first, templates), Matrix<false>{second, s_.out_channels, filters_},
                                     vectors, result, workspace);
    } else if (fields_) {
      products_[0].run<false>(Matrix<true>{first, filters_, 0}, Matrix<false>{second, field_, 0}, vectors,
                              tap_grads_.in(workspace), workspace);
      fields_->collect(templates, tap_grads_.in(workspace), result);
    } else {
      run_phases<tensor_cores>(first, second, vectors, result, workspace);
    }
  }

  template <bool tensor_cores>
  void run_phases(const float* dy, const float* weight, bool vectors, float* dx, void* workspace) const {
    const Index floats = s_.batch * s_.rows.input * s_.columns.input * s_.in_channels;
    if (unreached_ > 0) check(cudaMemsetAsync(dx, 0, floats * sizeof(float), stream()), "clearing memory");
    const Index line = s_.columns.kernel * channels_;
    for (size_t i = 0; i < phases_.size(); ++i) {
      const auto& [down, across] = phases_[i];
      const Patches<true> gradients{dy, down.reach, across.reach, filters_, narrow(s_.out_channels), nullptr};
      const TapWeights weights{weight + down.first_tap * line + across.first_tap * channels_,
                               filters_,
                               across.reach.taps,
                               field_,
                               down.tap_step * line,
                               across.tap_step * channels_};
      products_[i].run<tensor_cores>(gradients, weights, vectors, dx, workspace);
    }
  }

  const Node& node_;
  SlidingShape s_;
  Pass pass_;
  /// Of one group, and the floats in one of its receptive fields.
  Index channels_, filters_, field_;
  bool tensor_cores_;
  Room room_;
  std::optional<DynamicFields> fields_;
  Room::Part<float> tap_grads_;
  std::vector<TiledProduct> products_;
  std::vector<std::pair<Phase, Phase>> phases_;
  Index unreached_ = s_.rows.input * s_.columns.input;
};

}  // namespace

KernelPointer prepare_convolution(const Job& job, Pass pass) {
  const LayerDims dims(job, pass);
  const SlidingShape shape = convolution_shape(dims.x, dims.weight, dims.y, job.anchor->ints);
  const bool square = !DynamicFields::are_in(job);
  const bool depthwise = square && shape.groups == shape.in_channels && shape.groups == shape.out_channels;
  KernelPointer kernel = depthwise ? prepare_sliding(job, shape, pass, false)
                         : square  ? prepare_with_cudnn(job, shape, pass)
                                   : nullptr;
  if (kernel == nullptr) kernel = std::make_unique<Convolution>(job, shape, pass);
  kernel->flops = 2 * static_cast<double>(element_count(dims.y)) *
                  static_cast<double>(dims.weight[1] * dims.weight[2] * dims.weight[3]);
  return kernel;
}

}  // namespace hubel::cuda
