#pragma once

#include "cuda/kernels.h"

namespace hubel::cuda {

/// A C-layer's dynamic receptive fields, as one byte for each neuron and tap: its template's index.
class DynamicFields {
 public:
  static bool are_in(const Job& job) { return job.anchor->inputs.size() > 2; }
  DynamicFields(const Job& job, const SlidingShape& shape, Room& room);

  /// Draws or looks up the fields, and checks them.
  const std::uint8_t* resolve(Buffers buffers, void* workspace) const;
  /// Adds the gradients of the taps, which lie as [neuron][tap][channel], up where each was read.
  void collect(const std::uint8_t* indices, const float* taps, float* input_grad) const;

 private:
  const Node& node_;
  SlidingShape shape_;
  Index bank_size_;
  bool draws_;
  Room::Part<std::uint8_t> indices_;
};

}  // namespace hubel::cuda
