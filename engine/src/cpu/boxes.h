#pragma once

// Moves boxes of pixels between image tensors and a kernel's own memory, through a program.

#include "cpu/program.h"

namespace hubel::cpu {

struct Extent {
  Index batch = 0, height = 0, width = 0;
};

/// Rows and columns may reach outside the image.
struct Box {
  Range images, rows, columns, channels;
};

/// A box's strides in a kernel's memory.
struct Layout {
  Index image = 0, row = 0, pixel = 0;

  static Layout dense(Index height, Index width, Index pixel) { return {height * width * pixel, width * pixel, pixel}; }
};

inline Range clip(Range range, Index size) {
  const Index begin = std::clamp<Index>(range.begin, 0, size);
  return {begin, std::clamp(range.end, begin, size)};
}

/// Calls `visit(pixels, offset)` for each run of the box's pixels that is unbroken both in the
/// tensor and in the layout.
template <class Visit>
void for_each_run(const Extent& extent, const Box& box, const Layout& layout, const Visit& visit) {
  const Range rows = clip(box.rows, extent.height);
  const Range columns = clip(box.columns, extent.width);
  if (rows.size() == 0 || columns.size() == 0) return;
  const bool joins_rows = columns.size() == extent.width && layout.row == extent.width * layout.pixel;
  const bool joins_images = joins_rows && rows.size() == extent.height && layout.image == extent.height * layout.row;
  const Index run_rows = joins_rows ? rows.size() : 1;
  const Index run_images = joins_images ? box.images.size() : 1;
  for (Index image = box.images.begin; image < box.images.end; image += run_images) {
    for (Index row = rows.begin; row < rows.end; row += run_rows) {
      const Index first = (image * extent.height + row) * extent.width + columns.begin;
      visit(Range{first, first + run_images * run_rows * columns.size()},
            (image - box.images.begin) * layout.image + (row - box.rows.begin) * layout.row +
                (columns.begin - box.columns.begin) * layout.pixel);
    }
  }
}

/// Pixels outside the image read as zero.
void read_box(Evaluator& reader, const Extent& extent, const Box& box, float* to, const Layout& layout);
/// Pixels outside the image are dropped.
void write_box(Evaluator& writer, const Extent& extent, const Box& box, float* from, const Layout& layout);
/// Runs the rest of a writer whose epilogue has stored the box.
void finish_box(Evaluator& writer, const Extent& extent, const Box& box);

}  // namespace hubel::cpu
