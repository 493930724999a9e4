// Operations in which each output pixel mixes a few rows by a few columns of one channel: pooling,
// resizing, perceptrons, depthwise convolution, and the input gradients of all of them.

#include "cuda/interpreter.cuh"

namespace hubel::cuda {
namespace {

struct alignas(16) Term {
  Index offset;
  float weight;
  /// A row's and a column's add up to the number of a weight, or of an input pixel.
  int tap;
};

/// Each output's terms along one axis.
struct AxisTerms {
  const Index* starts;
  const Term* terms;
};

struct Windows {
  Source source;
  AxisTerms rows, columns;
  Divisor<Index> width, height;
  Index image_floats;

  struct Pixel {
    Index y, x, image_start;
  };

  __device__ Pixel pixel(Index row) const {
    const Index x = width.take(row);
    const Index y = height.take(row);
    return {y, x, row * image_floats};
  }

  /// Calls `visit(reader, loaded, offset, weight, tap)` for each term, with four loads in flight.
  template <int lanes, class Visit>
  __device__ void for_terms(const Pixel& at, Index column, const Visit& visit) const {
    const Reader<lanes> reader(source, column);
    const Term* const first_row = rows.terms + rows.starts[at.y];
    const Term* const first_column = columns.terms + columns.starts[at.x];
    const auto down = static_cast<int>(rows.starts[at.y + 1] - rows.starts[at.y]);
    const auto across = static_cast<int>(columns.starts[at.x + 1] - columns.starts[at.x]);
    HUBEL_DEVICE_ROLL for (int r = 0; r < down; r += 2) {
      const Term row[2] = {first_row[r], first_row[r + 1 < down ? r + 1 : r]};
      HUBEL_DEVICE_ROLL for (int c = 0; c < across; c += 2) {
        const Term col[2] = {first_column[c], first_column[c + 1 < across ? c + 1 : c]};
        const auto offset = [&](int k) { return at.image_start + row[k / 2].offset + col[k % 2].offset; };
        const auto exists = [&](int k) { return r + k / 2 < down && c + k % 2 < across; };
        Pack<lanes> loaded[4] = {};
        HUBEL_DEVICE_UNROLL for (int k = 0; k < 4; ++k) {
          if (exists(k)) loaded[k] = reader.load(offset(k));
        }
        HUBEL_DEVICE_UNROLL for (int k = 0; k < 4; ++k) {
          if (!exists(k)) continue;
          visit(reader, loaded[k], offset(k), row[k / 2].weight * col[k % 2].weight, row[k / 2].tap + col[k % 2].tap);
        }
      }
    }
  }
};

struct Mix : Windows {
  /// The terms' own; a table of them; one table for each channel; or 1 where the output pixel won a maximum.
  enum Weights : std::uint8_t { Fixed, Shared, PerChannel, Winners };
  Weights kind = Fixed;
  const float* weights = nullptr;
  Index taps = 0;
  /// For each of a perceptron layer's units, which make a square of this side.
  const float* bias = nullptr;
  Divisor<Index> side = {};

  template <int lanes>
  __device__ Pack<lanes> at(Index row, Index column) const {
    const Pixel place = pixel(row);
    Pixel unit = place;
    auto total = Pack<lanes>::filled(bias != nullptr ? bias[side.take(unit.y) * side.value() + side.take(unit.x)] : 0);
    const auto own = static_cast<int>(place.y * width.value() + place.x);
    for_terms<lanes>(place, column, [&](const auto& reader, const auto& loaded, Index offset, float weight, int tap) {
      auto factors = Pack<lanes>::filled(kind == Shared ? weights[tap] : weight);
      if (kind == Winners) factors = Pack<lanes>::load(weights + offset + column);
      HUBEL_DEVICE_UNROLL for (int i = 0; i < lanes; ++i) {
        const float value = reader.transform(loaded, i);
        if (kind == PerChannel) factors[i] = weights[(column + i) * taps + tap];
        total[i] += kind != Winners ? value * factors[i] : __float_as_int(factors[i]) == own ? value : 0;
      }
    });
    return total;
  }
};

/// As in PyTorch, the winner is the last NaN, or else the first maximum.
struct Maximum : Windows {
  /// Whether to give the bits of the winner's number instead of its value.
  bool gives_winner;

  template <int lanes>
  __device__ Pack<lanes> at(Index row, Index column) const {
    auto best = Pack<lanes>::filled(-INFINITY);
    int winners[lanes];
    HUBEL_DEVICE_UNROLL for (int i = 0; i < lanes; ++i) winners[i] = INT32_MAX;
    for_terms<lanes>(pixel(row), column, [&](const auto& reader, const auto& loaded, Index, float, int tap) {
      HUBEL_DEVICE_UNROLL for (int i = 0; i < lanes; ++i) {
        const float value = reader.transform(loaded, i);
        const bool wins = Math::is_nan(value) ? !Math::is_nan(best[i]) || tap > winners[i]
                                              : value > best[i] || (value == best[i] && tap < winners[i]);
        best[i] = wins ? value : best[i];
        winners[i] = wins ? tap : winners[i];
      }
    });
    HUBEL_DEVICE_UNROLL for (int i = 0; i < lanes; ++i) best[i] = gives_winner ? __int_as_float(winners[i]) : best[i];
    return best;
  }
};

/// The forward pass's terms, along the rows for axis 0 and along the columns for axis 1.
using TermsAlong = std::function<std::vector<MixedTerm>(int axis)>;

/// The tables that lead from images of shape `from` to images of shape `to`.
class Geometry {
 public:
  /// `row_stride` is in pixels, and by default a row's width.
  Geometry(const Dims& from, const Dims& to, const TermsAlong& along, bool backward, Index row_stride = 0) {
    require(std::max(from[2] * from[3], to[2] * to[3]) < INT32_MAX, "cuda", "a map has 2^31 pixels or more");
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
                to[2],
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

constexpr int window_blocks = 2;

class MixKernel : public Kernel {
 public:
  MixKernel(const Job& job, const TermsAlong& along, bool backward, Index row_stride = 0)
      : input_(job, 0, room_),
        writer_(FormulaList::writer(job), room_),
        geometry_(job.input(0).dims, job.output().dims, along, backward, row_stride) {
    workspace_bytes = room_.bytes();
  }

  void run(Buffers buffers, void* workspace) const final {
    Mix mix{geometry_.over(input_.bind(buffers, workspace))};
    add_weights(mix, buffers, workspace);
    interpret<window_blocks>(writer_, mix, buffers, workspace);
  }

 protected:
  virtual void add_weights(Mix& /*mix*/, Buffers /*buffers*/, void* /*workspace*/) const {}
  Room room_;

 private:
  Input input_;
  Formulas writer_;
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
  void add_weights(Mix& mix, Buffers buffers, void* /*workspace*/) const override {
    mix.kind = shares_weights_ ? Mix::Shared : Mix::PerChannel;
    mix.weights = buffer(buffers, weight_);
    mix.taps = shape_.rows.kernel * shape_.columns.kernel;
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
        writer_(finds_winners ? Formulas::storing(y_, room) : Formulas(FormulaList::writer(job), room)),
        geometry_(x_, y_, pooling_terms(job, x_, y_, false), false) {}

  void operator()(Buffers buffers, void* workspace, float* target = nullptr) const {
    const Maximum maximum{geometry_.over(input_.bind(buffers, workspace)), target != nullptr};
    interpret<window_blocks>(writer_, maximum, buffers, workspace, target);
  }

 private:
  const Dims &y_, &x_;
  Input input_;
  Formulas writer_;
  Geometry geometry_;
};

class MaxGradKernel final : public MixKernel {
 public:
  explicit MaxGradKernel(const Job& job)
      : MixKernel(job, pooling_terms(job, job.output().dims, job.input(0).dims, false), true),
        find_(job, true, room_),
        winners_(room_.take(job.input(0).elements())) {
    workspace_bytes = room_.bytes();
  }

 private:
  void add_weights(Mix& mix, Buffers buffers, void* workspace) const override {
    find_(buffers, workspace, winners_.in(workspace));
    mix.kind = Mix::Winners;
    mix.weights = winners_.in(workspace);
  }

  MaximumFinder find_;
  Room::Part<float> winners_;
};

/// A whole large map is too much for one thread.
class GlobalAverage final : public Kernel {
 public:
  explicit GlobalAverage(const Job& job)
      : input_(job, 0, room_, false),
        writer_(FormulaList::writer(job), room_),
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
