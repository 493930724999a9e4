// Jobs without an anchor, and the last step of every sum per channel.

#include "cuda/interpreter.cuh"

namespace hubel::cuda {
namespace {

struct Stored {
  const float* data;
  Index columns;

  template <int width>
  __device__ Pack<width> at(Index row, Index column) const {
    return data != nullptr ? Pack<width>::load(data + row * columns + column) : Pack<width>::filled(0);
  }
};

/// A block takes a few columns of one sum.
struct FinishSums {
  static constexpr int across = 4, lanes = threads / across;
  const double* totals;
  Index rows, columns, parts;
  int sum_count;
  bool moments[Program::most_sums];
  float* results[Program::most_sums][2];

  __device__ void operator()() const {
    const int sum = static_cast<int>(blockIdx.x % sum_count);
    const int lane = static_cast<int>(threadIdx.x / across);
    const Index column = Index{blockIdx.x / sum_count} * across + threadIdx.x % across;
    Sums<double, 2> own;
    for (Index part = lane; part < parts && column < columns; part += lanes) {
      const double* const from = totals + (part * sum_count + sum) * 2 * columns + column;
      own.merge({{from[0], from[columns]}});
    }
    own = merge_lanes(own, shared<Sums<double, 2>>(), lane, lanes, across);
    if (lane != 0 || column >= columns) return;
    if (moments[sum]) finish_moments(own.values[0], own.values[1], static_cast<double>(rows));
    results[sum][0][column] = static_cast<float>(own.values[0]);
    if (results[sum][1] != nullptr) results[sum][1][column] = static_cast<float>(own.values[1]);
  }
};

}  // namespace

void Formulas::finish_sums(Buffers buffers, const Program& program) const {
  if (program.sum_count == 0) return;
  FinishSums finish{program.totals, list_.rows, list_.columns, program.grid.parts, program.sum_count, {}, {}};
  for (int s = 0; s < program.sum_count; ++s) {
    const FormulaList::Sum& sum = list_.sums[s];
    finish.moments[s] = sum.kind == SumKind::Moments;
    for (size_t i = 0; i < sum.outputs.size(); ++i) finish.results[s][i] = buffer(buffers, sum.outputs[i]);
  }
  launch(finish, ceil_div(list_.columns, FinishSums::across) * program.sum_count, threads * sizeof(Sums<double, 2>));
}

void Formulas::run(Buffers buffers, void* workspace, const float* from, float* target) const {
  interpret<4>(*this, Stored{from, list_.columns}, buffers, workspace, target);
}

KernelPointer prepare_formulas(const Job& job) {
  Room room;
  const auto formulas = std::make_shared<const Formulas>(FormulaList::writer(job), room);
  return simple_kernel([formulas](Buffers buffers, void* workspace) { formulas->run(buffers, workspace); },
                       room.bytes());
}

}  // namespace hubel::cuda
