#pragma once

// Faults in a tensor's values, which only a kernel can see.

#include "hubel/error.h"
#include "ops/elements.h"

namespace hubel {

struct Fault {
  enum Kind : std::uint8_t { None, Label, RowIndex, TemplateIndex, Assignment };
  int kind = None;
  bool is_float = false;
  /// The bad value, as an integer or a float.
  Index integer = 0;
  float real = 0;
  /// How many values would have been right, and for a label its sample.
  Index count = 0, sample = 0;
};

template <class T>
HUBEL_SHARED Fault label_fault(T label, Index classes, Index sample) {
  return {Fault::Label, std::is_floating_point_v<T>, convert<Index>(label), static_cast<float>(label), classes, sample};
}
HUBEL_SHARED inline Fault index_fault(Fault::Kind kind, Index index, Index count) {
  return {kind, false, index, 0, count};
}

struct FaultError : Error {
  FaultError(const std::string& words, const Fault& found) : Error(ErrorKind::Value, words), fault(found) {}
  Fault fault;
};

[[noreturn]] void throw_fault(const Fault& fault);

}  // namespace hubel
