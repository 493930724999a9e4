#include "cuda/fields.h"
#include "cuda/launch.cuh"

namespace hubel::cuda {
namespace {

struct Resolve {
  static constexpr int at_once = 8;
  std::uint8_t* shifts;
  /// Without a choice, each neuron of each sample has a template of its own.
  const Index *templates, *choice;
  bool draws;
  float rate;
  Index bank_size, taps;
  Divisor<Index> neurons;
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

  __device__ int checked(Index index) const {
    if (index >= 0 && index < template_shifts) return static_cast<int>(index);
    report(fault, index_fault(Fault::TemplateIndex, index, template_shifts));
    return 0;
  }

  /// A thread takes one neuron. There are enough to check the whole bank, whichever templates are chosen.
  __device__ void operator()(Index i) const {
    if (choice != nullptr && i < bank_size * taps) checked(templates[i]);
    if (i >= count) return;
    Index sample = i;
    const Index neuron = neurons.take(sample);
    const Index number = choice != nullptr ? chosen(sample, neuron) : i;
    for (Index first = 0; first < taps; first += at_once) {
      Index found[at_once];
      HUBEL_DEVICE_UNROLL for (int k = 0; k < at_once; ++k) found[k] =
          number >= 0 && first + k < taps ? templates[number * taps + first + k] : 0;
      HUBEL_DEVICE_UNROLL for (int k = 0; k < at_once; ++k) {
        if (first + k < taps)
          shifts[(first + k) * count + i] = static_cast<std::uint8_t>(packed(template_shift(checked(found[k]))));
      }
    }
  }

  Index count;
};

/// A thread asks all neurons that could have read its pixel, so no sum depends on the threads' order.
template <int width>
struct Collect {
  static constexpr int span = 2 * template_reach + 1;
  float* result;
  const float* taps;
  const std::uint8_t* shifts;
  SlidingAxis rows, columns;
  Index channels, neurons;
  Divisor<Index> packs, across, down;
  Divisor<int> row_stride, column_stride;

  /// The neuron along one axis whose tap reads this place if it is moved by `move - template_reach`, or -1.
  __device__ static int reader(const SlidingAxis& axis, const Divisor<int>& stride, int place, int tap, int move) {
    int neuron =
        place - (move - template_reach) + static_cast<int>(axis.padding) - tap * static_cast<int>(axis.dilation);
    return neuron >= 0 && stride.take(neuron) == 0 && neuron < static_cast<int>(axis.output) ? neuron : -1;
  }

  __device__ void operator()(Index i) const {
    Index image = i;
    const Index channel = packs.take(image) * width;
    const auto x = static_cast<int>(across.take(image));
    const auto y = static_cast<int>(down.take(image));
    const auto line = static_cast<int>(columns.output);
    const auto first = static_cast<int>(image * rows.output) * line;
    auto total = Pack<width>::filled(0);
    for (int k = 0; k < rows.kernel; ++k) {
      HUBEL_DEVICE_ROLL for (int l = 0; l < columns.kernel; ++l) {
        const Index tap = k * columns.kernel + l;
        const auto neuron = [&](int move) {
          const int row = reader(rows, row_stride, y, k, move / span);
          const int column = reader(columns, column_stride, x, l, move % span);
          return row < 0 || column < 0 ? -1 : first + row * line + column;
        };
        // About one of the moves is real, so they are all found before any gradient is read.
        unsigned real = 0;
        HUBEL_DEVICE_UNROLL for (int move = 0; move < template_shifts; ++move) {
          const int number = neuron(move);
          const int shift = number >= 0 ? shifts[tap * neurons + number] : -1;
          if (shift == packed({move / span - template_reach, move % span - template_reach})) real |= 1U << move;
        }
        while (real != 0) {
          const int move = 31 - __clz(static_cast<int>(real));
          real ^= 1U << move;
          const auto values =
              Pack<width>::load(taps + (neuron(move) * rows.kernel * columns.kernel + tap) * channels + channel);
          HUBEL_DEVICE_UNROLL for (int lane = 0; lane < width; ++lane) total[lane] += values[lane];
        }
      }
    }
    total.store(result + i * width);
  }
};

Index neuron_count(const SlidingShape& s) { return s.batch * s.rows.output * s.columns.output; }

template <int width>
void collect_taps(const SlidingShape& s, const std::uint8_t* shifts, const float* taps, float* result) {
  for_each(s.batch * s.rows.input * s.columns.input * s.in_channels / width,
           Collect<width>{result, taps, shifts, s.rows, s.columns, s.in_channels, neuron_count(s),
                          s.in_channels / width, s.columns.input, s.rows.input, s.rows.stride, s.columns.stride});
}

}  // namespace

DynamicFields::DynamicFields(const Job& job, const SlidingShape& shape, Room& room)
    : node_(*job.anchor),
      shape_(shape),
      bank_size_(node_.inputs[3] != no_value ? job.input(2).dims[0] : 0),
      draws_(bank_size_ > 0 && job.input(3).dims.empty()),
      shifts_(room.take<std::uint8_t>(neuron_count(shape) * shape.rows.kernel * shape.columns.kernel)) {}

const std::uint8_t* DynamicFields::resolve(Buffers buffers, void* workspace) const {
  const Index taps = shape_.rows.kernel * shape_.columns.kernel;
  for_each(std::max(neuron_count(shape_), bank_size_ * taps),
           Resolve{shifts_.in(workspace), buffer<Index>(buffers, node_.inputs[2]),
                   buffer<Index>(buffers, node_.inputs[3]), draws_, static_cast<float>(node_.reals[0]), bank_size_,
                   taps, shape_.rows.output * shape_.columns.output, fault_record(), neuron_count(shape_)});
  return shifts_.in(workspace);
}

void DynamicFields::collect(const std::uint8_t* shifts, const float* taps, float* input_grad) const {
  (shape_.in_channels % 4 == 0 ? collect_taps<4> : collect_taps<1>)(shape_, shifts, taps, input_grad);
}

}  // namespace hubel::cuda
