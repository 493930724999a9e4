#pragma once

// The record of a computation: values, and the operations between them in the order they ran.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/op.h"

namespace hubel {

using ValueId = int;
using ValueIds = std::vector<ValueId>;
constexpr ValueId no_value = -1;

struct Value {
  /// In a symbolic graph this is the example's type, and a model file does not hold it.
  TensorType type;
  /// A tensor from outside the trace, such as a weight. Its current contents are read on each run.
  Tensor source = {};
  /// In a model, the place of that tensor in the model's table.
  int tensor = -1;
};

/// A size as a function of the sizes of earlier values.
struct Symbol {
  enum class Kind : std::uint8_t { Constant, Extent, Combination };
  Kind kind = Kind::Constant;
  Size::Operation operation = Size::Operation::Add;
  /// A number; a value and its axis; or two earlier symbols.
  Index first = 0, second = 0;
};

struct Node : Attributes {
  const Op* op = nullptr;
  ValueIds inputs, outputs;
  /// For each integer attribute, the symbol that gives it, or -1.
  std::vector<int> symbols;
  /// Whether it ran with gradients switched off.
  bool detached = false;
  /// The module that it came from, for profiles.
  std::string label;

  /// Whether its operation has one of these names.
  template <class... Names>
  bool is(Names... names) const {
    return ((std::string_view(op->name) == names) || ...);
  }
};

/// The nodes that one call of a module made. Calls nest, and are listed as they began.
struct ModuleCall {
  int module = 0;
  int begin = 0, end = 0;
  /// One past the last call made inside this one.
  int end_call = 0;
  ValueIds inputs, outputs;
};

/// A symbolic graph holds the operations as the user wrote them, with open sizes. A concrete one
/// holds primitives for fixed shapes, ready to be planned.
struct Graph {
  Device device = Device::Cpu;
  std::vector<Value> values;
  std::vector<Node> nodes;
  ValueIds inputs, outputs;
  std::vector<Symbol> symbols;
  std::vector<ModuleCall> calls;
  /// In a concrete graph: outside tensors, each with the value that replaces its contents.
  std::vector<std::pair<Tensor, ValueId>> updates;

  const Dims& dims(ValueId value) const { return values[value].type.dims; }
};

/// Two kinds of node that only a symbolic graph has. "guard" requires its first attribute to equal
/// its second, and "assign" copies its second input into its first.
extern const Op guard_op, assign_op;

}  // namespace hubel
