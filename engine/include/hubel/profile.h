#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hubel/error.h"

namespace hubel {

/// One kernel of a plan.
struct ProfileRow {
  /// Such as "Conv2d 'body.0'", or empty.
  std::string module;
  /// The primitives that the kernel runs, with the chosen algorithm in brackets.
  std::string operations;
  std::vector<std::int64_t> shape;
  /// The median over the repeats.
  double milliseconds = 0;
  /// The arithmetic that direct convolution or a plain matrix product needs; 0 for other kernels.
  double flops = 0;
  /// The sizes of the tensors that it reads and writes.
  double bytes = 0;
  /// How many times fewer multiplications than `flops` counts its algorithm does.
  double saving = 1;
  /// The pieces that the CPU's threads can take, or 0 if it does not say.
  std::int64_t tasks = 0;
};

/// Where a plan's time goes, in order of execution.
struct HUBEL_API Profile {
  std::vector<ProfileRow> rows;
  /// The memory that holds all intermediate values.
  std::int64_t arena_bytes = 0;

  double milliseconds() const;
  /// A table, with the kernels that take under 0.2% of the time summed in one row.
  std::string to_string() const;
};

}  // namespace hubel
