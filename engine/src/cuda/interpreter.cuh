#pragma once

// The kernel that runs a job's formulas and sums on each value that a producer gives. All threads take
// the same branches, and one decoding serves a pack of four, so memory still sets the pace.

#include "cuda/launch.cuh"
#include "cuda/program.h"

namespace hubel::cuda {

/// Reads a Source in one thread's columns.
template <int width>
class Reader {
 public:
  using Values = Pack<width>;

  __device__ Reader(const Source& source, Index column)
      : data_(source.data + column),
        scale_(source.scale != nullptr ? Values::load(source.scale + column) : Values::filled(1)),
        shift_(source.shift != nullptr ? Values::load(source.shift + column) : Values::filled(0)),
        floor_(source.rectifies ? 0 : -INFINITY) {}

  /// These are apart so that a thread can start several loads before it waits for one.
  __device__ Values load(Index offset) const { return Values::load(data_ + offset); }
  __device__ float transform(const Values& loaded, int lane) const {
    const float value = loaded[lane] * scale_[lane] + shift_[lane];
    return floor_ > value ? floor_ : value;
  }

 private:
  const float* data_;
  Values scale_, shift_;
  float floor_;
};

/// One thread's run through a program.
template <int width>
class Machine {
 public:
  using Values = Pack<width>;

  __device__ Machine(const Program& program, Index column) : p_(program), column_(column) {}

  __device__ Values& pack(int number) const { return shared<Values>()[number * threads + threadIdx.x]; }

  __device__ void run_steps(Index row) const {
    HUBEL_DEVICE_ROLL for (int i = 0; i < p_.step_count; ++i) {
      const Program::Step& step = p_.steps[i];
      Values in[most_operands] = {};
      HUBEL_DEVICE_UNROLL for (int k = 0; k < most_operands; ++k) {
        if (k < step.count) in[k] = fetch(step.operands[k], row);
      }
      const Values result = step.costly ? costly(step, in[0], in[1]) : cheap(step, in);
      if (p_.slots[step.target].kind == Program::Kind::Temporary) {
        pack(p_.slots[step.target].number) = result;
      } else {
        result.store(p_.addresses[step.target] + row * p_.grid.columns + column_);
      }
    }
  }

  /// Moments are taken about a thread's first value, so that a large mean cancels before any rounding.
  __device__ void add_to_sums(Index row, bool is_first) const {
    HUBEL_DEVICE_ROLL for (int s = 0; s < p_.sum_count; ++s) {
      const Program::Sum& sum = p_.sums[s];
      const bool moments = sum.kind == SumKind::Moments;
      const Values value = fetch(sum.operands[0], row);
      const Values other = sum.kind == SumKind::Covariance ? fetch(sum.operands[1], row) : value;
      if (is_first) {
        pack(3 * s) = sum.kind == SumKind::Covariance ? fetch(sum.operands[2], row) : value;
        pack(3 * s + 1) = pack(3 * s + 2) = Values::filled(0);
      }
      const Values centre = pack(3 * s);
      Values first = pack(3 * s + 1);
      Values second = pack(3 * s + 2);
      HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
        const float deviation = other[i] - centre[i];
        const float term = moments ? deviation : value[i];
        first[i] += term;
        second[i] += term * deviation;
      }
      pack(3 * s + 1) = first;
      pack(3 * s + 2) = second;
    }
  }

  /// Merges the block's threads, of which this one has seen `count` rows.
  __device__ void store_sums(const RowGrid::Place& place, int count) const {
    using Totals = Sums<double, 2 * width>;
    HUBEL_DEVICE_ROLL for (int s = 0; s < p_.sum_count; ++s) {
      Totals own;
      HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
        if (count == 0) continue;
        const double centre = p_.sums[s].kind == SumKind::Moments ? pack(3 * s)[i] : 0;
        const double linear = pack(3 * s + 1)[i];
        own.values[i] = centre * count + linear;
        own.values[width + i] = pack(3 * s + 2)[i] + centre * (own.values[i] + linear);
      }
      auto* const scratch = reinterpret_cast<Totals*>(shared<Values>() + p_.first_temporary() * threads);
      own = merge_lanes(own, scratch, place.lane, p_.grid.down, p_.grid.across.value());
      if (place.lane != 0 || !place.active) continue;
      double* const to = p_.totals + (Index{place.part} * p_.sum_count + s) * 2 * p_.grid.columns + column_;
      HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
        to[i] = own.values[i];
        to[p_.grid.columns + i] = own.values[width + i];
      }
    }
  }

 private:
  __device__ Values fetch(int slot, Index row) const {
    const Program::Slot where = p_.slots[slot];
    const float* from = p_.addresses[slot];
    if (where.kind == Program::Kind::Temporary) return pack(where.number);
    if (where.kind == Program::Kind::Dense) return Values::load(from + row * p_.grid.columns + column_);
    if (where.kind == Program::Kind::Channel) return Values::load(from + column_);
    if (where.kind == Program::Kind::Scalar) return Values::filled(*from);
    const Program::Axis* const axes = p_.axes + where.number * p_.rank;
    HUBEL_DEVICE_ROLL for (int axis = 1; axis < p_.rank; ++axis) from += axes[axis].size.take(row) * axes[axis].stride;
    Values values;
    HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) values[i] = from[(column_ + i) * axes[0].stride];
    return values;
  }

  template <Formula formula>
  __device__ static Values each_lane(const Program::Step& step, const Values* in) {
    Values result;
    HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) {
      const float operands[most_operands] = {in[0][i], in[1][i], in[2][i], in[3][i], in[4][i]};
      result[i] = evaluate<formula, Math>(operands, step.p, step.q);
    }
    return result;
  }

  __device__ static Values cheap(const Program::Step& step, const Values* in) {
#define HUBEL_CASE(name, operands, is_costly)                            \
  case Formula::name:                                                    \
    if constexpr (!is_costly) return each_lane<Formula::name>(step, in); \
    break;
    switch (step.formula) {
      HUBEL_FORMULAS(HUBEL_CASE)
      default: break;
    }
#undef HUBEL_CASE
    return in[0];
  }

  __device__ static float costly_lane(const Program::Step& step, const float* operands) {
#define HUBEL_CASE(name, count, is_costly)                                                   \
  case Formula::name:                                                                        \
    static_assert(!is_costly || count <= 2);                                                 \
    if constexpr (is_costly) return evaluate<Formula::name, Math>(operands, step.p, step.q); \
    break;
    switch (step.formula) {
      HUBEL_FORMULAS(HUBEL_CASE)
      default: break;
    }
#undef HUBEL_CASE
    return 0;
  }

  /// The lanes rotate through one copy of the long code, and so stay in registers.
  __device__ static Values costly(const Program::Step& step, Values a, Values b) {
    HUBEL_DEVICE_ROLL for (int turn = 0; turn < width; ++turn) {
      const float operands[2] = {a[0], b[0]};
      HUBEL_DEVICE_UNROLL for (int i = 1; i < width; ++i) {
        a[i - 1] = a[i];
        b[i - 1] = b[i];
      }
      a[width - 1] = costly_lane(step, operands);
    }
    return a;
  }

  const Program& p_;
  Index column_;
};

/// `producer.at<width>(row, column)` gives the anchor's values.
template <class Producer, int width>
struct Interpreter {
  Program p;
  Producer producer;

  __device__ void operator()() const {
    const RowGrid::Place place = p.grid.place(static_cast<int>(blockIdx.x), static_cast<int>(threadIdx.x));
    const Machine<width> machine(p, place.column);
    int count = 0;
    for (Index row = place.row; row < p.grid.rows; row += p.grid.row_step(), ++count) {
      const Pack<width> made = producer.template at<width>(row, place.column);
      if (p.plain != nullptr) {
        made.store(p.plain + row * p.grid.columns + place.column);
        continue;
      }
      machine.pack(p.first_temporary()) = made;
      machine.run_steps(row);
      machine.add_to_sums(row, count == 0);
    }
    machine.store_sums(place, count);
  }
};

template <int least_blocks, class Producer>
void interpret(const Formulas& formulas, const Producer& producer, Buffers buffers, void* workspace,
               float* target = nullptr) {
  const Program program = formulas.bind(buffers, workspace, target);
  if (program.grid.width == 4) {
    launch<least_blocks>(Interpreter<Producer, 4>{program, producer}, program.grid.blocks(), formulas.shared_bytes());
  } else {
    launch<least_blocks>(Interpreter<Producer, 1>{program, producer}, program.grid.blocks(), formulas.shared_bytes());
  }
  formulas.finish_sums(buffers, program);
}

}  // namespace hubel::cuda
