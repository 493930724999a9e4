// Operations in which each output pixel mixes a few rows by a few columns of one channel: pooling,
// resizing, perceptrons, depthwise convolution, and the input gradients of all of them.

#include "cuda/recipe.cuh"
#include "cuda/windows.cuh"

namespace hubel::cuda {
namespace {

using namespace slots;

/// Runs a producer and the formulas that follow it: in one kernel if they are among the `Recipes`,
/// and otherwise through the workspace.
template <class Producer, class... Recipes>
class Outlet {
 public:
  Outlet(const FormulaList& list, const Dims& dims, Room& room) {
    const Signature signature = Formulas::signature(list);
    const bool packs = list.columns % 4 == 0;
    const Start store = packs ? Store::start<4, Producer> : Store::start<1, Producer>;
    start_ = Store::matches(signature) ? store : nullptr;
    ((start_ = packs && Recipes::matches(signature) ? Recipes::template start<4, Producer> : start_), ...);
    const bool fused = start_ != nullptr;
    first_.emplace(fused ? list : Formulas::storing(dims), room, dims[2] * dims[3]);
    if (fused) return;
    start_ = store;
    rest_ = Formulas::through_memory(list, room);
    between_ = room.take(element_count(dims));
  }

  void operator()(const Producer& producer, Buffers buffers, void* workspace, float* loose = nullptr) const {
    if (rest_) loose = between_.in(workspace);
    const Program program = first_->bind(buffers, workspace, loose);
    start_(program, producer);
    rest_ ? rest_->run(buffers, workspace, loose) : first_->finish_sums(buffers, program);
  }

 private:
  using Store = Recipe<Let<d0, Formula::Copy, made>>;
  using Start = void (*)(const Program&, const Producer&);
  Start start_;
  std::optional<Formulas> first_, rest_;
  Room::Part<float> between_;
};

/// With the gradients of what comes before pooling: an activation after a batch norm or a bias, or a residual block.
template <class Producer>
using GradientOutlet = Outlet<
    Producer, Recipe<Let<d1, Formula::AffineReluGrad, made, d0, c0, c1>, Sum<SumKind::Covariance, d1, d0, c2>>,
    Recipe<Let<t0, Formula::AddRelu, d0, c0>, Let<d1, Formula::ReluGrad, made, t0>, Sum<SumKind::Plain, d1>>,
    Recipe<Let<d1, Formula::ScaledTanhGrad, made, d0>, Sum<SumKind::Plain, d1>>,
    Recipe<Let<t0, Formula::Add, d0, made>, Let<d2, Formula::ReluGrad, t0, d1>, Sum<SumKind::Covariance, d2, d3, c0>>,
    Recipe<Let<t0, Formula::Add, d0, made>, Let<d2, Formula::ReluGrad, t0, d1>, Sum<SumKind::Covariance, d2, d3, c0>,
           Sum<SumKind::Covariance, d2, d4, c1>>>;

/// The forward pass's terms, along the rows for axis 0 and along the columns for axis 1.
using TermsAlong = std::function<std::vector<MixedTerm>(int axis)>;

/// The tables that lead from images of shape `from` to images of shape `to`.
class Geometry {
 public:
  /// `row_stride` is in pixels, and by default a row's width.
  Geometry(const Dims& from, const Dims& to, const TermsAlong& along, bool backward, Index row_stride = 0) {
    require_countable_maps(from, to);
    const Mixture rows(along(0), backward, to[2], (row_stride > 0 ? row_stride : from[3]) * from[1]);
    const Mixture columns(along(1), backward, to[3], from[1]);
    Dims starts;
    std::vector<Term> terms;
    for (const Mixture* axis : {&rows, &columns}) {
      starts.insert(starts.end(), axis->starts.begin(), axis->starts.end());
      for (size_t i = 0; i < axis->offsets.size(); ++i)
        terms.push_back({axis->offsets[i], axis->weights[i], axis->taps[i]});
    }
    starts_ = Table<Index>(starts);
    terms_ = Table<Term>(terms);
    windows_ = {{},
                {starts_.data(), terms_.data()},
                {starts_.data() + rows.starts.size(), terms_.data() + rows.offsets.size()},
                to[3],
                from[1] * from[2] * from[3]};
  }

  Windows over(const Source& source) const {
    Windows windows = windows_;
    windows.source = source;
    return windows;
  }

 private:
  Table<Index> starts_;
  Table<Term> terms_;
  Windows windows_{};
};

class MixKernel : public Kernel {
 public:
  MixKernel(const Job& job, const TermsAlong& along, bool backward, Index row_stride = 0)
      : input_(job, 0, room_),
        outlet_(FormulaList::writer(job), job.output().dims, room_),
        geometry_(job.input(0).dims, job.output().dims, along, backward, row_stride) {
    workspace_bytes = room_.bytes();
  }

  void run(Buffers buffers, void* workspace) const final {
    Mix mix{geometry_.over(input_.bind(buffers, workspace))};
    add_weights(mix, buffers);
    outlet_(mix, buffers, workspace);
  }

 private:
  virtual void add_weights(Mix& /*mix*/, Buffers /*buffers*/) const {}

  Room room_;
  Input input_;
  GradientOutlet<Mix> outlet_;
  Geometry geometry_;
};

TermsAlong pooling_terms(const Job& job, const Dims& x, const Dims& y, bool adaptive) {
  return [&, adaptive](int axis) {
    const std::vector<PoolWindow> windows = adaptive ? adaptive_windows(x[2 + axis], y[2 + axis])
                                                     : pool_windows(job.anchor->ints, axis, x[2 + axis], y[2 + axis]);
    std::vector<MixedTerm> terms;
    for (Index output = 0; output < std::ssize(windows); ++output) {
      const PoolWindow& w = windows[output];
      for (Index input = w.first; input < w.first + w.count * w.step; input += w.step)
        terms.push_back(
            {output, input, 1 / static_cast<float>(w.divisor), static_cast<int>(axis == 0 ? input * x[3] : input)});
    }
    return terms;
  };
}

/// Weights lie as [unit's row][unit's column][tap's row][tap's column].
TermsAlong sliding_terms(const SlidingShape& shape) {
  return [shape](int axis) {
    const SlidingAxis& a = axis == 0 ? shape.rows : shape.columns;
    const Index taps = shape.rows.kernel * shape.columns.kernel;
    const Index unit_stride = axis == 0 ? a.units * taps : taps;
    const Index tap_stride = axis == 0 ? shape.columns.kernel : 1;
    std::vector<MixedTerm> terms;
    for (Index output = 0; output < a.output; ++output) {
      for (Index k = 0; k < a.kernel; ++k) {
        const Index input = output / a.units * a.stride - a.padding + k * a.dilation;
        if (input >= 0 && input < a.input)
          terms.push_back({output, input, 1, static_cast<int>(output % a.units * unit_stride + k * tap_stride)});
      }
    }
    return terms;
  };
}

class SlidingKernel final : public MixKernel {
 public:
  SlidingKernel(const Job& job, const SlidingShape& shape, bool backward, bool shares_weights)
      : MixKernel(job, sliding_terms(shape), backward),
        shape_(shape),
        shares_weights_(shares_weights),
        weight_(job.anchor->inputs[1]),
        bias_(shares_weights && !backward ? job.anchor->inputs[2] : no_value) {
    algorithm = shares_weights ? "" : "depthwise";
  }

 private:
  void add_weights(Mix& mix, Buffers buffers) const override {
    mix.weights = buffer(buffers, weight_);
    mix.channel_stride = shares_weights_ ? 0 : shape_.rows.kernel * shape_.columns.kernel;
    mix.bias = buffer(buffers, bias_);
    mix.side = shape_.rows.units;
  }

  SlidingShape shape_;
  bool shares_weights_;
  ValueId weight_, bias_;
};

/// Gives each window's maximum to the job's formulas, or its winner to `target`.
class MaximumFinder {
 public:
  MaximumFinder(const Job& job, bool finds_winners, Room& room)
      : y_(finds_winners ? job.input(0).dims : job.output().dims),
        x_(job.input(finds_winners ? 1 : 0).dims),
        input_(job, finds_winners ? 1 : 0, room),
        outlet_(finds_winners ? Formulas::storing(y_) : FormulaList::writer(job), y_, room),
        geometry_(x_, y_, pooling_terms(job, x_, y_, false), false) {}

  void operator()(Buffers buffers, void* workspace, float* target = nullptr) const {
    outlet_({geometry_.over(input_.bind(buffers, workspace)), target != nullptr}, buffers, workspace, target);
  }

 private:
  const Dims &y_, &x_;
  Input input_;
  Outlet<Maximum> outlet_;
  Geometry geometry_;
};

class MaxGradKernel final : public Kernel {
 public:
  explicit MaxGradKernel(const Job& job)
      : gradient_(job.anchor->inputs[0]),
        find_(job, true, room_),
        winners_(room_.take(job.input(0).elements())),
        outlet_(FormulaList::writer(job), job.output().dims, room_),
        geometry_(job.input(0).dims, job.output().dims, pooling_terms(job, job.output().dims, job.input(0).dims, false),
                  true) {
    workspace_bytes = room_.bytes();
  }

  void run(Buffers buffers, void* workspace) const override {
    find_(buffers, workspace, winners_.in(workspace));
    outlet_({geometry_.over({buffer(buffers, gradient_)}), winners_.in(workspace)}, buffers, workspace);
  }

 private:
  ValueId gradient_;
  Room room_;
  MaximumFinder find_;
  Room::Part<float> winners_;
  GradientOutlet<Winnings> outlet_;
  Geometry geometry_;
};

/// A whole large map is too much for one thread.
class GlobalAverage final : public Kernel {
 public:
  explicit GlobalAverage(const Job& job)
      : input_(job, 0, room_, false),
        writer_(Formulas::through_memory(FormulaList::writer(job), room_)),
        sum_(reduction_stages(job.input(0).dims, job.output().dims), room_),
        means_(room_.take(job.output().elements())),
        share_(1 / static_cast<float>(job.input(0).dims[2] * job.input(0).dims[3])) {
    workspace_bytes = room_.bytes();
  }

  void run(Buffers buffers, void* workspace) const override {
    sum_(input_.bind(buffers, workspace).data, means_.in(workspace), workspace, share_);
    writer_.run(buffers, workspace, means_.in(workspace));
  }

 private:
  Room room_;
  Input input_;
  Formulas writer_;
  Summation sum_;
  Room::Part<float> means_;
  float share_;
};

}  // namespace

KernelPointer prepare_sliding(const Job& job, const SlidingShape& shape, Pass pass, bool shares_weights) {
  if (pass == Pass::WeightGrad) return prepare_sliding_weight_grad(job, shape, shares_weights);
  return std::make_unique<SlidingKernel>(job, shape, pass == Pass::InputGrad, shares_weights);
}

KernelPointer prepare_perceptron(const Job& job, Pass pass) {
  const LayerDims dims(job, pass);
  return prepare_sliding(job, perceptron_shape(dims.x, dims.weight, dims.y, job.anchor->ints), pass, true);
}

KernelPointer prepare_max_pool(const Job& job) {
  Room room;
  const auto find = std::make_shared<const MaximumFinder>(job, false, room);
  return simple_kernel([find](Buffers buffers, void* workspace) { (*find)(buffers, workspace); }, room.bytes());
}

KernelPointer prepare_max_pool_grad(const Job& job) { return std::make_unique<MaxGradKernel>(job); }

KernelPointer prepare_average_pool(const Job& job, bool adaptive, bool backward) {
  const Dims& x = backward ? job.output().dims : job.input(0).dims;
  const Dims& y = backward ? job.input(0).dims : job.output().dims;
  if (adaptive && !backward && y[2] * y[3] == 1 && x[2] * x[3] > 64) return std::make_unique<GlobalAverage>(job);
  return std::make_unique<MixKernel>(job, pooling_terms(job, x, y, adaptive), backward);
}

KernelPointer prepare_resize(const Job& job, bool backward) {
  const Dims& x = backward ? job.output().dims : job.input(0).dims;
  const Dims& y = backward ? job.input(0).dims : job.output().dims;
  return std::make_unique<MixKernel>(
      job, [&](int axis) { return resize_terms(*job.anchor, axis, x[2 + axis], y[2 + axis]); }, backward);
}

// The gradient's pixels lie as [tap's row][tap's column][window's row][window's column].
KernelPointer prepare_windows_grad(const Job& job) {
  const Dims& x = job.output().dims;
  const Dims& ints = job.anchor->ints;
  const Index positions = job.input(0).dims[3];
  const auto count = [&](int axis) { return windows_along(x[2 + axis], ints[axis], ints[2 + axis]); };
  const auto along = [&](int axis) {
    std::vector<MixedTerm> terms;
    for (Index k = 0; k < ints[axis]; ++k) {
      for (Index i = 0; i < count(axis); ++i)
        terms.push_back(
            {i * ints[2 + axis] + k, axis == 0 ? k * ints[1] * positions + i * count(1) : k * positions + i, 1});
    }
    return terms;
  };
  return std::make_unique<MixKernel>(job, along, false, 1);
}

}  // namespace hubel::cuda
