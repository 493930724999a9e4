// The weight gradients of perceptrons and of depthwise convolution. Each block sums its share of the
// windows, and the blocks' results are then added in a fixed order.

#include "cuda/interpreter.cuh"

namespace hubel::cuda {
namespace {

constexpr int taps_at_once = 4;

/// A block takes four taps of one unit. The grid's rows are windows.
template <int width>
struct SumWindows {
  Source x;
  const float* dy;
  /// As [part][channel][tap], or with shared weights as [block][unit][tap] and [block][unit].
  float *weight_parts, *bias_parts;
  RowGrid grid;
  SlidingAxis rows, columns;
  Divisor<Index> across, down;
  Divisor<int> tap_groups, units, kernel_width, side;

  __device__ void operator()() const {
    auto block = static_cast<int>(blockIdx.x);
    const int first_tap = tap_groups.take(block) * taps_at_once;
    const int unit = units.take(block);
    const RowGrid::Place place = grid.place(block, static_cast<int>(threadIdx.x));
    Sums<float, width> totals[taps_at_once + 1];
    if (place.active) add_windows(place, unit, first_tap, totals);

    const auto taps = static_cast<int>(rows.kernel * columns.kernel);
    if (bias_parts != nullptr) {
      Sums<float, taps_at_once + 1> all;
      HUBEL_DEVICE_UNROLL for (int t = 0; t <= taps_at_once; ++t) {
        HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) all.values[t] += totals[t].values[i];
      }
      all = merge_block(all);
      if (threadIdx.x != 0) return;
      const Index owner = Index{block} * units.value() + unit;
      HUBEL_DEVICE_UNROLL for (int t = 0; t < taps_at_once; ++t) {
        if (first_tap + t < taps) weight_parts[owner * taps + first_tap + t] = all.values[t];
      }
      if (first_tap == 0) bias_parts[owner] = all.values[taps_at_once];
      return;
    }
    HUBEL_DEVICE_UNROLL for (int t = 0; t < taps_at_once; ++t) {
      const auto merged =
          merge_lanes(totals[t], shared<Sums<float, width>>(), place.lane, grid.down, grid.across.value());
      if (place.lane != 0 || !place.active || first_tap + t >= taps) continue;
      HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i)
          weight_parts[(place.part * grid.columns + place.column + i) * taps + first_tap + t] = merged.values[i];
    }
  }

  __device__ void add_windows(const RowGrid::Place& place, int unit, int first_tap, Sums<float, width>* totals) const {
    const Reader<width> reader(x, place.column);
    const int unit_column = side.take(unit);
    for (Index window = place.row; window < grid.rows; window += grid.row_step()) {
      Index image = window;
      const Index j = across.take(image);
      const Index i = down.take(image);
      const Index output =
          (image * rows.output + i * rows.units + unit) * columns.output + j * columns.units + unit_column;
      const auto gradient = Pack<width>::load(dy + output * grid.columns + place.column);
      Pack<width> loaded[taps_at_once] = {};
      bool inside[taps_at_once];
      HUBEL_DEVICE_UNROLL for (int t = 0; t < taps_at_once; ++t) {
        int k = first_tap + t;
        const Index column = j * columns.stride - columns.padding + kernel_width.take(k) * columns.dilation;
        const Index row = i * rows.stride - rows.padding + k * rows.dilation;
        inside[t] = k < rows.kernel && row >= 0 && row < rows.input && column >= 0 && column < columns.input;
        if (inside[t]) loaded[t] = reader.load(((image * rows.input + row) * columns.input + column) * grid.columns);
      }
      HUBEL_DEVICE_UNROLL for (int lane = 0; lane < width; ++lane) {
        totals[taps_at_once].values[lane] += gradient[lane];
        HUBEL_DEVICE_UNROLL for (int t = 0; t < taps_at_once; ++t) {
          if (inside[t]) totals[t].values[lane] += gradient[lane] * reader.transform(loaded[t], lane);
        }
      }
    }
  }
};

class WeightGradKernel final : public Kernel {
 public:
  WeightGradKernel(const Job& job, const SlidingShape& shape, bool shares_weights)
      : node_(*job.anchor),
        shape_(shape),
        shares_weights_(shares_weights),
        x_(job, 0, room_),
        grid_(shape.batch * windows(shape.rows) * windows(shape.columns), shape.in_channels, 4, 1024) {
    const Index parts = shares_weights ? grid_.blocks() : grid_.parts;
    weight_parts_ = room_.take(parts * job.output().elements());
    sum_weights_ = Summation({{1, parts, job.output().elements()}}, room_);
    if (shares_weights) {
      bias_parts_ = room_.take(parts * units());
      sum_biases_ = Summation({{1, parts, units()}}, room_);
    }
    workspace_bytes = room_.bytes();
    algorithm = shares_weights ? "" : "depthwise";
  }

  void run(Buffers buffers, void* workspace) const override {
    grid_.width == 4 ? sum_windows<4>(buffers, workspace) : sum_windows<1>(buffers, workspace);
    sum_weights_(weight_parts_.in(workspace), buffer(buffers, node_.outputs[0]), workspace);
    if (shares_weights_) sum_biases_(bias_parts_.in(workspace), buffer(buffers, node_.outputs[1]), workspace);
  }

 private:
  static Index windows(const SlidingAxis& axis) { return axis.output / axis.units; }
  Index units() const { return shape_.rows.units * shape_.columns.units; }

  template <int width>
  void sum_windows(Buffers buffers, void* workspace) const {
    const Index tap_groups = ceil_div(shape_.rows.kernel * shape_.columns.kernel, taps_at_once);
    const SumWindows<width> body{x_.bind(buffers, workspace),
                                 buffer(buffers, node_.inputs[1]),
                                 weight_parts_.in(workspace),
                                 shares_weights_ ? bias_parts_.in(workspace) : nullptr,
                                 grid_,
                                 shape_.rows,
                                 shape_.columns,
                                 windows(shape_.columns),
                                 windows(shape_.rows),
                                 tap_groups,
                                 units(),
                                 shape_.columns.kernel,
                                 shape_.columns.units};
    launch(body, grid_.blocks() * units() * tap_groups, threads * sizeof(Sums<float, taps_at_once + 1>));
  }

  const Node& node_;
  SlidingShape shape_;
  bool shares_weights_;
  Room room_;
  Input x_;
  RowGrid grid_;
  Room::Part<float> weight_parts_, bias_parts_;
  Summation sum_weights_, sum_biases_;
};

}  // namespace

KernelPointer prepare_sliding_weight_grad(const Job& job, const SlidingShape& shape, bool shares_weights) {
  return std::make_unique<WeightGradKernel>(job, shape, shares_weights);
}

}  // namespace hubel::cuda
