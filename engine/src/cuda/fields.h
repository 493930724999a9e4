#pragma once

#include "cuda/kernels.h"

namespace hubel::cuda {

HUBEL_SHARED inline int packed(Shift shift) {
  return (shift.down + template_reach) << 4 | (shift.right + template_reach);
}
HUBEL_SHARED inline Shift unpacked(int byte) { return {(byte >> 4) - template_reach, (byte & 15) - template_reach}; }

/// A C-layer's dynamic receptive fields, as packed shifts that lie as [tap][neuron].
class DynamicFields {
 public:
  static bool are_in(const Job& job) { return job.anchor->inputs.size() > 2; }
  DynamicFields(const Job& job, const SlidingShape& shape, Room& room);

  /// Draws or looks up the fields, and checks them.
  const std::uint8_t* resolve(Buffers buffers, void* workspace) const;
  /// Adds the gradients of the taps, which lie as [neuron][tap][channel], up where each was read.
  void collect(const std::uint8_t* shifts, const float* taps, float* input_grad) const;

 private:
  const Node& node_;
  SlidingShape shape_;
  Index bank_size_;
  bool draws_;
  Room::Part<std::uint8_t> shifts_;
};

}  // namespace hubel::cuda
