#include "cpu/program.h"

#include <algorithm>
#include <cstring>

#include "cpu/multiplier.h"
#include "ops/elements.h"

namespace hubel::cpu {
namespace {

/// The floats of each operand that one step handles, so that several operands fit the first cache.
constexpr Index chunk_floats = 2048;
constexpr Index widest_chunk = 512;

}  // namespace

Program Program::reader(const Job& job, size_t input) {
  Program program(FormulaList::reader(job, input));
  program.prologue_ = Prologue::of(program);
  // Each part of a join must start a vector, since whole ones are written.
  const auto fills_vectors = [&](const auto& part) { return part.second % program.simd_->lanes == 0; };
  const std::span joined(program.joined);
  program.runs_inline_ =
      program.prologue_ || (!joined.empty() && std::ranges::all_of(joined.first(joined.size() - 1), fills_vectors));
  return program;
}

Program Program::writer(const Job& job) {
  Program program(FormulaList::writer(job));
  if (job.anchor != nullptr) program.epilogue_ = Epilogue::of(program);
  program.runs_inline_ = program.epilogue_.has_value();
  return program;
}

void Program::finish_sums(Buffers buffers, double* totals, Index parts) const {
  for (Index part = 1; part < parts; ++part) {
    for (Index i = 0; i < sum_count(); ++i) totals[i] += totals[part * sum_count() + i];
  }
  const auto count = static_cast<double>(rows());
  for (const Sum& sum : sums) {
    double* const squares = totals + sum_stride();
    for (Index c = 0; sum.kind == SumKind::Moments && c < columns(); ++c) finish_moments(totals[c], squares[c], count);
    for (size_t output = 0; output < sum.outputs.size(); ++output) {
      std::copy_n(output == 0 ? totals : squares, columns(), static_cast<float*>(buffers[sum.outputs[output]]));
    }
    totals += 2 * sum_stride();
  }
}

Evaluator::Evaluator(const Program& program, Buffers buffers, Scratch& scratch, double* sums)
    : program_(program),
      buffers_(buffers),
      sums_(sums),
      bases_(scratch.take<float*>(std::ssize(program.slots))),
      bound_(scratch.take<Rows>(std::ssize(program.slots))) {
  using Kind = FormulaList::Slot::Kind;
  std::fill_n(sums, program.sum_count(), 0.0);
  for (size_t i = 0; i < program.slots.size(); ++i) {
    const FormulaList::Slot& slot = program.slots[i];
    if (slot.kind == Kind::Dense || slot.kind == Kind::Channel) bases_[i] = static_cast<float*>(buffers[slot.value]);
    if (slot.kind == Kind::Gathered || slot.kind == Kind::Temporary) bases_[i] = scratch.take(chunk_floats);
    if (slot.kind == Kind::Scalar) {
      bases_[i] = scratch.take(most_lanes);
      std::fill_n(bases_[i], most_lanes, *static_cast<const float*>(buffers[slot.value]));
    }
  }
}

Start Evaluator::start(Index row, Index column) const {
  return program_.prologue_ ? program_.prologue_->bind(buffers_, row * columns() + column, column) : Start{nullptr};
}

Finish Evaluator::finish(Index row, Index column) const {
  return program_.epilogue_ ? program_.epilogue_->bind(buffers_, row * columns() + column, column) : Finish{nullptr};
}

void Evaluator::run(Range rows, Range columns, float* block, Index block_stride) {
  for_each_joined(columns, [&](const float* values, Index width, Range own) {
    pack_matrix(*program_.simd_, block + own.begin - columns.begin, block_stride, values + rows.begin * width, width, 1,
                rows.size(), own.size());
  });
  if (!program_.joined.empty()) return;
  if (rows.size() * columns.size() <= chunk_floats) return run_chunk(rows, columns, block, block_stride);
  for (Index left = columns.begin; left < columns.end; left += widest_chunk) {
    const Range some_columns{left, std::min(columns.end, left + widest_chunk)};
    const Index height = chunk_floats / some_columns.size();
    for (Index top = rows.begin; top < rows.end; top += height) {
      const float* const corner =
          block == nullptr ? nullptr : block + (top - rows.begin) * block_stride + left - columns.begin;
      run_chunk({top, std::min(rows.end, top + height)}, some_columns, corner, block_stride);
    }
  }
}

void Evaluator::run_chunk(Range rows, Range columns, const float* block, Index block_stride) {
  using Kind = FormulaList::Slot::Kind;
  const Index width = columns.size();
  for (size_t i = 0; i < program_.slots.size(); ++i) {
    switch (program_.slots[i].kind) {
      case Kind::Dense:
        bound_[i] = {bases_[i] + rows.begin * program_.columns() + columns.begin, program_.columns(), -1};
        break;
      case Kind::Channel: bound_[i] = {bases_[i] + columns.begin, 0, -1}; break;
      case Kind::Scalar: bound_[i] = {bases_[i], 0, 0}; break;
      case Kind::Block: bound_[i] = {block, block_stride, -1}; break;
      case Kind::Gathered: gather(program_.slots[i], rows, columns, bases_[i]); [[fallthrough]];
      case Kind::Temporary: bound_[i] = {bases_[i], width, -1};
    }
  }
  std::span steps(program_.steps);
  if (const std::optional<Epilogue>& done = program_.epilogue_; done && block == nullptr) {
    bound_[0] = bound_[done->running] = bound_[done->home];
    steps = steps.subspan(done->steps);
  }
  // The next chunk arrives from memory while the later steps work on this one.
  const auto ahead = [&](int slot) { return program_.slots[slot].kind == Kind::Dense ? chunk_floats : 0; };
  for (const FormulaList::Step& step : steps) {
    const Rows& target = bound_[step.target];
    FormulaCall call;
    call.out = const_cast<float*>(target.data);
    call.out_stride = target.stride;
    call.out_ahead = ahead(step.target);
    call.p = step.p;
    call.q = step.q;
    bool one_row = target.stride == width;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      call.in[i] = bound_[step.operands[i]];
      call.in_ahead[i] = ahead(step.operands[i]);
      one_row = one_row && (call.in[i].stride == width || call.in[i].mask == 0);
    }
    call.rows = one_row ? 1 : rows.size();
    call.columns = one_row ? rows.size() * width : width;
    program_.simd_->formula[static_cast<int>(step.formula)](call);
  }
  double* sums = sums_;
  for (const FormulaList::Sum& sum : program_.sums) {
    SumCall call{{}, sums + columns.begin, sums + program_.sum_stride() + columns.begin, rows.size(), width};
    for (size_t i = 0; i < sum.operands.size(); ++i) call.in[i] = bound_[sum.operands[i]];
    program_.simd_->sum[static_cast<int>(sum.kind)](call);
    sums += 2 * program_.sum_stride();
  }
}

void Evaluator::gather(const FormulaList::Slot& slot, Range rows, Range columns, float* to) const {
  const Dims& dims = program_.stored_dims;
  const int last = static_cast<int>(dims.size()) - 2;
  const Index step = slot.strides.back();
  for (Index row = rows.begin; row < rows.end;) {
    const float* from = static_cast<const float*>(buffers_[slot.value]) + columns.begin * step;
    Index rest = row;
    for (int axis = last; axis >= 0; rest /= dims[axis--]) from += rest % dims[axis] * slot.strides[axis];
    const Index end = std::min(rows.end, round_up(row + 1, dims[last]));
    for (; row < end; ++row, from += slot.strides[last], to += columns.size()) {
      if (step == 0) {
        std::fill_n(to, columns.size(), *from);
      } else if (step == 1) {
        std::memcpy(to, from, columns.size() * sizeof(float));
      } else {
        for (Index c = 0; c < columns.size(); ++c) to[c] = from[c * step];
      }
    }
  }
}

}  // namespace hubel::cpu
