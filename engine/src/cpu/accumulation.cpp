// Rows picked by index, and the gradients that add up where an element was read more than once.

#include <cstring>

#include "cpu/kernel.h"
#include "graph/faults.h"
#include "ops/windows.h"

namespace hubel::cpu {
namespace {

Index checked_row(Index index, Index rows) {
  if (index < -rows || index >= rows) throw_fault(index_fault(Fault::RowIndex, index, rows));
  return index < 0 ? index + rows : index;
}

void add_rows(const Routines& simd, float* to, Index to_stride, const float* from, Index rows, Index columns) {
  simd.formula[static_cast<int>(Formula::Add)](
      {{{to, to_stride, -1}, {from, columns, -1}}, to, to_stride, rows, columns, 0, 0});
}

}  // namespace

KernelPointer prepare_take_rows(const Job& job) {
  const TensorType& type = job.graph->values[job.anchor->inputs[0]].type;
  return simple_kernel([node = job.anchor, rows = type.dims[0], bytes = type.bytes() / type.dims[0],
                        count = job.graph->dims(job.anchor->inputs[1])[0]](Buffers buffers, void*) {
    parallel_ranges(count, count * bytes / 4, [&](Range range) {
      for (Index i = range.begin; i < range.end; ++i) {
        const Index row = checked_row(buffer<Index>(buffers, node->inputs[1])[i], rows);
        std::memcpy(buffer<char>(buffers, node->outputs[0]) + i * bytes,
                    buffer<char>(buffers, node->inputs[0]) + row * bytes, bytes);
      }
    });
  });
}

KernelPointer prepare_add_rows(const Job& job) {
  const Dims& dims = job.graph->dims(job.anchor->outputs[0]);
  return simple_kernel([node = job.anchor, &simd = routines(), rows = dims[0], width = element_count(dims) / dims[0],
                        count = job.graph->dims(job.anchor->inputs[1])[0]](Buffers buffers, void*) {
    // Each thread owns some rows of the result, so the order of each sum is fixed.
    parallel_ranges(rows, (rows + count) * width, [&](Range own) {
      float* const result = buffer(buffers, node->outputs[0]);
      std::fill(result + own.begin * width, result + own.end * width, 0.0F);
      for (Index i = 0; i < count; ++i) {
        const Index row = checked_row(buffer<Index>(buffers, node->inputs[1])[i], rows);
        if (row >= own.begin && row < own.end)
          add_rows(simd, result + row * width, 0, buffer(buffers, node->inputs[0]) + i * width, 1, width);
      }
    });
  });
}

KernelPointer prepare_windows_grad(const Job& job) {
  return simple_kernel(
      [node = job.anchor, &simd = routines(), x = job.graph->dims(job.anchor->outputs[0])](Buffers buffers, void*) {
        const Dims& ints = node->ints;
        const Index down = windows_along(x[2], ints[0], ints[2]);
        const Index across = windows_along(x[3], ints[1], ints[3]);
        parallel_ranges(x[0] * x[2], element_count(x), [&](Range lines) {
          for (Index line = lines.begin; line < lines.end; ++line) {
            float* const to = buffer(buffers, node->outputs[0]) + line * x[3] * x[1];
            std::fill_n(to, x[3] * x[1], 0.0F);
            const Index y = line % x[2];
            for (Index k = y % ints[2]; k < ints[0] && k <= y; k += ints[2]) {
              for (Index l = 0; l < ints[1] && (y - k) / ints[2] < down; ++l) {
                const Index row = ((line / x[2] * ints[0] + k) * ints[1] + l) * down + (y - k) / ints[2];
                add_rows(simd, to + l * x[1], ints[3] * x[1], buffer(buffers, node->inputs[0]) + row * across * x[1],
                         across, x[1]);
              }
            }
          }
        });
      });
}

}  // namespace hubel::cpu
