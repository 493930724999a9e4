#include "ops/op.h"

#include <unordered_map>

namespace hubel {

void Call::check_floats() const {
  for (const Tensor& input : inputs) {
    if (input.defined() && input.dtype() != DType::Float32) {
      fail<ErrorKind::Type>(op->name, "expected float32 values, got ", to_string(input.dtype()), " in shape ",
                            dims_of(input));
    }
  }
}

void Call::check_images(size_t input, Index channels) const {
  const Dims& x = dims(input);
  if (x.size() != 4 || element_count(x) == 0) {
    fail(op->name, "expected shape (N, ", channels > 0 ? text(channels) : "C", ", H, W)",
         x.size() == 4 ? " with no size 0" : "", ", got ", x);
  }
  check(channels == 0 || x[1] == channels, "expected ", channels, " input channels, got ", x[1], " in shape ", x,
        "; shapes are (N, C, H, W)");
  check_floats();
}

void Call::check_shape(size_t input, const char* role, const Dims& expected) const {
  if (has(input)) check(dims(input) == expected, "expected ", role, " of shape ", expected, ", got ", dims(input));
}

void Call::check_ints(size_t first, size_t count, const char* role, Index least) const {
  constexpr Index most = 1 << 20;
  for (size_t i = first; i < first + count; ++i) {
    check(ints[i] >= least && ints[i] <= most, role, " must be from ", least, " to ", most, ", got ", ints[i]);
  }
}

Tensors Call::apply_alike(const Op& other, Tensors operands, const Dims& more_ints) const {
  Shape all = to_shape(ints);
  all.insert(all.end(), more_ints.begin(), more_ints.end());
  return apply_all(other, std::move(operands), all, reals);
}

Tensor run(const Op& op, Tensors inputs, const Shape& ints, Reals reals) {
  return apply_all(op, std::move(inputs), ints, std::move(reals)).front();
}

const Op* find_stored_op(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Op*> table;
    for (const auto family : {pointwise_ops, creation_ops, reduction_ops, layout_ops, indexing_ops, resize_ops,
                              matmul_ops, convolution_ops, perceptron_ops, pooling_ops, normalization_ops, loss_ops}) {
      for (const Op* op : family()) table.emplace(op->name, op);
    }
    return table;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace hubel
