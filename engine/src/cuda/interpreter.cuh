#pragma once

// The kernel that runs any list of formulas and sums. All threads take the same branches, and one
// decoding serves a pack of four.

#include "cuda/channel_sum.cuh"

namespace hubel::cuda {

/// One thread's run through a program.
template <int width>
class Machine {
 public:
  using Values = Pack<width>;

  __device__ Machine(const Program& program, Index column) : p_(program), column_(column) {}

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

  __device__ void add_to(ChannelSum<width>& total, const Program::Sum& sum, Index row) const {
    const Values value = fetch(sum.operands[0], row);
    const bool pairs = sum.kind == SumKind::Covariance;
    total.add(sum.kind, value, pairs ? fetch(sum.operands[1], row) : value,
              pairs ? fetch(sum.operands[2], row) : value);
  }

 private:
  __device__ Values& pack(int number) const { return shared<Values>()[number * threads + threadIdx.x]; }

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

template <int width>
struct Interpreter {
  Program p;

  __device__ void operator()() const {
    const RowGrid::Place place = p.grid.place(static_cast<int>(blockIdx.x), static_cast<int>(threadIdx.x));
    const Machine<width> machine(p, place.column);
    ChannelSum<width> totals[Program::most_sums];
    for (Index number = place.row; number < p.grid.rows; number += p.grid.row_step()) {
      const Bundle bundle = p.bundles[number];
      HUBEL_DEVICE_ROLL for (int k = 0; k < bundle.size; ++k) {
        const Index row = p.bundles.row(bundle, k);
        machine.run_steps(row);
        HUBEL_DEVICE_UNROLL for (int s = 0; s < Program::most_sums; ++s) {
          if (s < p.sum_count) machine.add_to(totals[s], p.sums[s], row);
        }
      }
    }
    HUBEL_DEVICE_UNROLL for (int s = 0; s < Program::most_sums; ++s) {
      if (s < p.sum_count) totals[s].store(p, s, place);
    }
  }
};

}  // namespace hubel::cuda
