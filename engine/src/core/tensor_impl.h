#pragma once

#include <memory>

#include "core/memory.h"
#include "core/shape.h"
#include "hubel/tensor.h"

namespace hubel {

struct GradNode;

struct Tensor::Impl {
  TensorType type;
  /// Shared between tensors and copied before a write. Null for a placeholder in a trace.
  std::shared_ptr<Buffer> storage;
  /// For a placeholder: the trace that it belongs to, and its value's number there.
  std::uint32_t trace = 0;
  int value = -1;

  Role role = Role::Value;
  bool requires_grad = false;
  std::shared_ptr<GradNode> producer;
  Tensor grad;
  double lr_factor = 1, decay_factor = 1;
};

inline const TensorType& type_of(const Tensor& x) { return x.impl().type; }
/// The concrete sizes. Unlike `Tensor::shape`, this leaves no mark on a trace.
inline const Dims& dims_of(const Tensor& x) { return x.impl().type.dims; }

/// A tensor with a type and no values.
Tensor placeholder(TensorType type);
Tensor uninitialised(TensorType type);
/// A new leaf with the same values, or the same place in a trace. It records nothing.
Tensor snapshot(const Tensor& x);

/// The stored elements. Throws for a placeholder.
const void* raw_data(const Tensor& x);
/// The same for writing: other tensors that shared the storage keep the old values.
void* raw_mutable_data(const Tensor& x);

template <class T = float>
const T* data_of(const Tensor& x) {
  return static_cast<const T*>(raw_data(x));
}
template <class T = float>
T* mutable_data_of(const Tensor& x) {
  return static_cast<T*>(raw_mutable_data(x));
}

}  // namespace hubel
