#include "cuda/fields.h"
#include "cuda/launch.cuh"

namespace hubel::cuda {
namespace {

struct Resolve {
  std::uint8_t* indices;
  /// Without a choice, each neuron of each sample has a template of its own.
  const Index *templates, *choice;
  bool draws;
  float rate;
  Index bank_size;
  Divisor<Index> taps, neurons;
  Fault* fault;

  __device__ Index chosen(Index sample, Index neuron) const {
    if (draws) {
      const RandomKey own = RandomKey(*choice)[sample][neuron];
      return own.uniform() < rate ? drawn_template(own, bank_size) : -1;
    }
    if (choice[neuron] >= -1 && choice[neuron] < bank_size) return choice[neuron];
    report(fault, index_fault(Fault::Assignment, choice[neuron], bank_size));
    return -1;
  }

  __device__ Index checked(Index index) const {
    if (index >= 0 && index < template_shifts) return index;
    report(fault, index_fault(Fault::TemplateIndex, index, template_shifts));
    return 0;
  }

  /// There are threads enough to check the whole bank, whichever templates are chosen.
  __device__ void operator()(Index i) const {
    if (choice != nullptr && i < bank_size * taps.value()) checked(templates[i]);
    if (i >= count) return;
    Index sample = i;
    const Index tap = taps.take(sample);
    const Index own = sample;
    const Index neuron = neurons.take(sample);
    const Index number = choice != nullptr ? chosen(sample, neuron) : own;
    indices[i] = static_cast<std::uint8_t>(number < 0 ? 0 : checked(templates[number * taps.value() + tap]));
  }

  Index count;
};

/// A thread asks all neurons that could have read its pixel, so no sum depends on the threads' order.
template <int width>
struct Collect {
  float* result;
  const float* taps;
  const std::uint8_t* indices;
  SlidingAxis rows, columns;
  Index channels;
  Divisor<Index> packs, across, down;
  Divisor<int> row_stride, column_stride;

  /// The neuron along one axis whose unmoved tap reads this place, or -1.
  __device__ static int reader(const SlidingAxis& axis, const Divisor<int>& stride, Index place, int tap) {
    auto neuron = static_cast<int>(place + axis.padding - tap * axis.dilation);
    return neuron >= 0 && stride.take(neuron) == 0 && neuron < axis.output ? neuron : -1;
  }

  __device__ void operator()(Index i) const {
    Index image = i;
    const Index channel = packs.take(image) * width;
    const Index x = across.take(image);
    const Index y = down.take(image);
    auto total = Pack<width>::filled(0);
    HUBEL_DEVICE_ROLL for (int index = 0; index < template_shifts; ++index) {
      const Shift shift = template_shift(index);
      for (int k = 0; k < rows.kernel; ++k) {
        const int row = reader(rows, row_stride, y - shift.down, k);
        for (int l = 0; l < columns.kernel && row >= 0; ++l) {
          const int column = reader(columns, column_stride, x - shift.right, l);
          const Index tap =
              (((image * rows.output + row) * columns.output + column) * rows.kernel + k) * columns.kernel + l;
          if (column < 0 || indices[tap] != index) continue;
          const auto values = Pack<width>::load(taps + tap * channels + channel);
          HUBEL_DEVICE_UNROLL for (int lane = 0; lane < width; ++lane) total[lane] += values[lane];
        }
      }
    }
    total.store(result + i * width);
  }
};

template <int width>
void collect_taps(const SlidingShape& s, const std::uint8_t* indices, const float* taps, float* result) {
  for_each(s.batch * s.rows.input * s.columns.input * s.in_channels / width,
           Collect<width>{result, taps, indices, s.rows, s.columns, s.in_channels, s.in_channels / width,
                          s.columns.input, s.rows.input, s.rows.stride, s.columns.stride});
}

Index tap_count(const SlidingShape& s) {
  return s.batch * s.rows.output * s.columns.output * s.rows.kernel * s.columns.kernel;
}

}  // namespace

DynamicFields::DynamicFields(const Job& job, const SlidingShape& shape, Room& room)
    : node_(*job.anchor),
      shape_(shape),
      bank_size_(node_.inputs[3] != no_value ? job.input(2).dims[0] : 0),
      draws_(bank_size_ > 0 && job.input(3).dims.empty()),
      indices_(room.take<std::uint8_t>(tap_count(shape))) {}

const std::uint8_t* DynamicFields::resolve(Buffers buffers, void* workspace) const {
  const Index taps = shape_.rows.kernel * shape_.columns.kernel;
  for_each(std::max(tap_count(shape_), bank_size_ * taps),
           Resolve{indices_.in(workspace), buffer<Index>(buffers, node_.inputs[2]),
                   buffer<Index>(buffers, node_.inputs[3]), draws_, static_cast<float>(node_.reals[0]), bank_size_,
                   taps, shape_.rows.output * shape_.columns.output, fault_record(), tap_count(shape_)});
  return indices_.in(workspace);
}

void DynamicFields::collect(const std::uint8_t* indices, const float* taps, float* input_grad) const {
  (shape_.in_channels % 4 == 0 ? collect_taps<4> : collect_taps<1>)(shape_, indices, taps, input_grad);
}

}  // namespace hubel::cuda
