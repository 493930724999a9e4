#include "cpu/program.h"

#include <algorithm>
#include <cstring>

namespace hubel::cpu {
namespace {

/// The floats of each operand that one step handles, so that several operands fit the first cache.
constexpr Index chunk_floats = 2048;
constexpr Index widest_chunk = 512;

}  // namespace

class Program::Builder {
 public:
  using Kind = Slot::Kind;

  Builder(const Job& job, const Dims& domain) : job_(job), domain_(domain) {
    program.stored_dims_ = in_storage_order(domain);
    program.columns_ = inner_size(domain);
    program.rows_ = element_count(domain) / program.columns_;
  }

  int add_slot(Slot slot) {
    program.slots_.push_back(std::move(slot));
    return static_cast<int>(program.slots_.size()) - 1;
  }

  /// The slot that holds a value, after the steps that make it.
  int slot_of(ValueId value) {
    for (const auto& [known, slot] : known_) {
      if (known == value) return slot;
    }
    const Node* const node = formula_of(value);
    int slot = 0;
    if (node == nullptr) {
      slot = add_slot(in_memory(value));
    } else if (node->op->formula == Formula::Copy && !is_stored(value)) {
      slot = slot_of(node->inputs[0]);
    } else {
      slot = add_slot(is_stored(value) ? Slot{Kind::Dense, value} : Slot{});
      compute(value, slot);
    }
    remember(value, slot);
    return slot;
  }

  void remember(ValueId value, int slot) { known_.emplace_back(value, slot); }

  void compute(ValueId value, int target) {
    const Node* const node = formula_of(value);
    auto [formula, inputs] = node != nullptr ? merged(*node) : std::pair(Formula::Copy, ValueIds{value});
    const auto real = [&](size_t i) {
      return node != nullptr && i < node->reals.size() ? static_cast<float>(node->reals[i]) : 0;
    };
    Step step{formula, slots_of(inputs), target, real(0), real(1)};
    program.steps_.push_back(std::move(step));
  }

  void add_sum(const Node& node) {
    const SumKind kind = node.outputs.size() == 1  ? SumKind::Plain
                         : node.inputs.size() == 1 ? SumKind::Moments
                                                   : SumKind::Covariance;
    Sum sum{kind, slots_of(node.inputs), node.outputs};
    program.sums_.push_back(std::move(sum));
  }

  const Node* formula_of(ValueId value) const {
    for (const Node* node : job_.nodes) {
      if (node->op->formula != Formula::None && node->outputs[0] == value) return node;
    }
    return nullptr;
  }

  bool is_stored(ValueId value) const { return std::ranges::count(job_.stored, value) > 0; }

  Program program;

 private:
  std::vector<int> slots_of(const ValueIds& values) {
    std::vector<int> slots;
    for (const ValueId value : values) slots.push_back(slot_of(value));
    return slots;
  }

  /// The node that makes a value by this formula, if the value need not exist.
  const Node* passing(ValueId value, Formula formula) const {
    const Node* const node = formula_of(value);
    return node != nullptr && node->op->formula == formula && !is_stored(value) ? node : nullptr;
  }

  /// Joins the commonest pairs of steps into one.
  std::pair<Formula, ValueIds> merged(const Node& node) const {
    if (node.op->formula == Formula::Relu) {
      if (const Node* affine = passing(node.inputs[0], Formula::Affine)) return {Formula::AffineRelu, affine->inputs};
      if (const Node* add = passing(node.inputs[0], Formula::Add)) return {Formula::AddRelu, add->inputs};
    }
    const Node* const relu = node.op->formula == Formula::ReluGrad ? passing(node.inputs[1], Formula::Relu) : nullptr;
    if (const Node* affine = relu != nullptr ? passing(relu->inputs[0], Formula::Affine) : nullptr) {
      return {Formula::AffineReluGrad, {node.inputs[0], affine->inputs[0], affine->inputs[1], affine->inputs[2]}};
    }
    return {node.op->formula, node.inputs};
  }

  Slot in_memory(ValueId value) const {
    const Dims& dims = job_.graph->dims(value);
    if (dims == domain_) return {Kind::Dense, value};
    if (element_count(dims) == 1) return {Kind::Scalar, value};
    const Dims strides = in_storage_order(broadcast_strides(dims, domain_));
    if (element_count(dims) == program.columns_ && strides.back() == 1) return {Kind::Channel, value};
    return {Kind::Gathered, value, strides};
  }

  const Job& job_;
  const Dims& domain_;
  std::vector<std::pair<ValueId, int>> known_;
};

Program Program::reader(const Job& job, size_t input) {
  const ValueId value = job.anchor->inputs[input];
  Builder builder(job, job.graph->dims(value));
  builder.compute(value, builder.add_slot({Slot::Kind::Block}));
  if (builder.formula_of(value) == nullptr) builder.program.plain_ = value;
  return std::move(builder.program);
}

Program Program::writer(const Job& job) {
  const Node& first = job.anchor != nullptr ? *job.anchor : *job.nodes.front();
  Builder builder(job, job.graph->dims(first.op->reduces_channels ? first.inputs[0] : first.outputs[0]));
  if (job.anchor != nullptr) {
    const ValueId result = first.outputs[0];
    builder.remember(result, builder.add_slot({Slot::Kind::Block}));
    if (builder.is_stored(result)) builder.compute(result, builder.add_slot({Slot::Kind::Dense, result}));
    if (job.stored == ValueIds{result}) builder.program.plain_ = result;
  }
  for (const Node* node : job.nodes) {
    if (node->op->reduces_channels) builder.add_sum(*node);
    if (node->op->formula != Formula::None && builder.is_stored(node->outputs[0])) builder.slot_of(node->outputs[0]);
  }
  return std::move(builder.program);
}

void Program::finish_sums(Buffers buffers, double* sums, Index parts) const {
  for (Index part = 1; part < parts; ++part) {
    for (Index i = 0; i < sum_count(); ++i) sums[i] += sums[part * sum_count() + i];
  }
  const auto count = static_cast<double>(rows_);
  for (const Sum& sum : sums_) {
    double* const squares = sums + sum_stride();
    for (Index c = 0; sum.kind == SumKind::Moments && c < columns_; ++c) {
      sums[c] /= count;
      squares[c] = std::max(squares[c] / count - sums[c] * sums[c], 0.0);
    }
    for (size_t output = 0; output < sum.outputs.size(); ++output) {
      std::copy_n(output == 0 ? sums : squares, columns_, static_cast<float*>(buffers[sum.outputs[output]]));
    }
    sums += 2 * sum_stride();
  }
}

Evaluator::Evaluator(const Program& program, Buffers buffers, Scratch& scratch, double* sums)
    : program_(program),
      buffers_(buffers),
      sums_(sums),
      bases_(scratch.take<float*>(std::ssize(program.slots_))),
      bound_(scratch.take<Rows>(std::ssize(program.slots_))) {
  using Kind = Program::Slot::Kind;
  std::fill_n(sums, program.sum_count(), 0.0);
  for (size_t i = 0; i < program.slots_.size(); ++i) {
    const Program::Slot& slot = program.slots_[i];
    if (slot.kind == Kind::Dense || slot.kind == Kind::Channel) bases_[i] = static_cast<float*>(buffers[slot.value]);
    if (slot.kind == Kind::Gathered || slot.kind == Kind::Temporary) bases_[i] = scratch.take(chunk_floats);
    if (slot.kind == Kind::Scalar) {
      bases_[i] = scratch.take(most_lanes);
      std::fill_n(bases_[i], most_lanes, *static_cast<const float*>(buffers[slot.value]));
    }
  }
}

void Evaluator::run(Range rows, Range columns, float* block, Index block_stride) {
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
  using Kind = Program::Slot::Kind;
  const Index width = columns.size();
  for (size_t i = 0; i < program_.slots_.size(); ++i) {
    switch (program_.slots_[i].kind) {
      case Kind::Dense:
        bound_[i] = {bases_[i] + rows.begin * program_.columns_ + columns.begin, program_.columns_, -1};
        break;
      case Kind::Channel: bound_[i] = {bases_[i] + columns.begin, 0, -1}; break;
      case Kind::Scalar: bound_[i] = {bases_[i], 0, 0}; break;
      case Kind::Block: bound_[i] = {block, block_stride, -1}; break;
      case Kind::Gathered: gather(program_.slots_[i], rows, columns, bases_[i]); [[fallthrough]];
      case Kind::Temporary: bound_[i] = {bases_[i], width, -1};
    }
  }
  for (const Program::Step& step : program_.steps_) {
    const Rows& target = bound_[step.target];
    FormulaCall call;
    call.out = const_cast<float*>(target.data);
    call.out_stride = target.stride;
    call.p = step.p;
    call.q = step.q;
    bool one_row = target.stride == width;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      call.in[i] = bound_[step.operands[i]];
      one_row = one_row && (call.in[i].stride == width || call.in[i].mask == 0);
    }
    call.rows = one_row ? 1 : rows.size();
    call.columns = one_row ? rows.size() * width : width;
    program_.simd_->formula[static_cast<int>(step.formula)](call);
  }
  double* sums = sums_;
  for (const Program::Sum& sum : program_.sums_) {
    SumCall call{{}, sums + columns.begin, sums + program_.sum_stride() + columns.begin, rows.size(), width};
    for (size_t i = 0; i < sum.operands.size(); ++i) call.in[i] = bound_[sum.operands[i]];
    program_.simd_->sum[static_cast<int>(sum.kind)](call);
    sums += 2 * program_.sum_stride();
  }
}

void Evaluator::gather(const Program::Slot& slot, Range rows, Range columns, float* to) const {
  const Dims& dims = program_.stored_dims_;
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
