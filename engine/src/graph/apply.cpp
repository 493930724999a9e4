// Where every operation goes: to its kernel at once, or into the trace that is running.

#include "graph/autodiff.h"
#include "graph/backend.h"
#include "graph/recorder.h"

namespace hubel {
namespace {

void check_present(const Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.has(i) && (i >= 32 || (call.op->arity.optional >> i & 1) == 0)) {
      fail<ErrorKind::Type>(call.op->name, "expected a tensor as input ", i, ", got none");
    }
  }
}

Types primitive_types(const Call& call) {
  Types types = call.op->shape(call);
  const auto check_filled = [&](const TensorType& type) {
    call.check(type.elements() > 0, "got the empty shape ", type.dims);
  };
  for (const Tensor& input : call.inputs) {
    if (input.defined()) check_filled(type_of(input));
  }
  for (const TensorType& type : types) check_filled(type);
  return types;
}

/// A composite's results take their types from its parts, expanded in a trace that is thrown away.
Types composite_types(Call call) {
  Recorder aside(Recorder::Mode::Concrete);
  for (Tensor& input : call.inputs) {
    if (input.defined()) input = aside.add_input(type_of(input));
  }
  Types types;
  for (const Tensor& output : call.op->expand(call)) types.push_back(type_of(output));
  return types;
}

Tensors execute(const Call& call, Types types) {
  if (call.op == &alias_op) {
    raw_data(call.inputs[0]);
    const Tensor result = snapshot(call.inputs[0]);
    result.impl().type = std::move(types[0]);
    return {result};
  }
  Graph graph;
  std::vector<void*> buffers;
  const auto add_value = [&](const Tensor& x) {
    if (!x.defined()) return no_value;
    graph.values.push_back({type_of(x)});
    buffers.push_back(const_cast<void*>(raw_data(x)));
    return static_cast<ValueId>(buffers.size()) - 1;
  };
  Node node;
  static_cast<Attributes&>(node) = call;
  node.op = call.op;
  for (const Tensor& input : call.inputs) node.inputs.push_back(add_value(input));
  Tensors outputs;
  for (TensorType& type : types)
    node.outputs.push_back(add_value(outputs.emplace_back(uninitialised(std::move(type)))));

  const bool anchored = call.op->formula == Formula::None && !call.op->reduces_channels;
  const auto kernel = cpu_backend().prepare({&graph, anchored ? &node : nullptr, {&node}, node.outputs});
  const Buffer workspace = kernel->workspace_bytes > 0 ? Buffer(kernel->workspace_bytes) : Buffer();
  kernel->run(buffers.data(), workspace.data());
  return outputs;
}

}  // namespace

Tensors apply_all(const Op& op, Tensors inputs, const Shape& ints, Reals reals) {
  Call call{{{}, std::move(reals)}, &op, std::move(inputs)};
  call.ints.reserve(ints.size());
  for (const Size size : ints) call.ints.push_back(size.example());
  check_present(call);

  if (Recorder* const recorder = Recorder::active_symbolic()) {
    return recorder->add_node(call, ints, op.expand != nullptr ? composite_types(call) : primitive_types(call));
  }
  if (op.expand != nullptr && op.gradient == nullptr) return op.expand(call);
  Tensors outputs;
  if (op.expand != nullptr) {
    const NoGrad no_grad;
    outputs = op.expand(call);
  } else if (Recorder* const recorder = Recorder::active()) {
    outputs = recorder->add_node(call, ints, primitive_types(call));
  } else {
    outputs = execute(call, primitive_types(call));
  }
  record_for_backward(std::move(call), outputs);
  return outputs;
}

void Tensor::copy_(const Tensor& source) {
  require(is_leaf(), "copy_", "cannot change a tensor that a recorded operation produced");
  const NoGrad no_grad;
  Tensor value = source.to(dtype());
  if (dims_of(value) != dims_of(*this) || Recorder::active_symbolic() != nullptr) value = broadcast_to(value, shape());
  if (Recorder* const recorder = Recorder::active()) {
    recorder->assign(*this, value);
  } else {
    raw_data(value);
    impl().storage = value.impl().storage;
  }
}

}  // namespace hubel
