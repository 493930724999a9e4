#include "cpu/boxes.h"

#include <cstring>

namespace hubel::cpu {

void read_box(Evaluator& reader, const Extent& extent, const Box& box, float* to, const Layout& layout) {
  const Index width = box.columns.size();
  const Range inside = clip({-box.columns.begin, extent.width - box.columns.begin}, width);
  const bool all_inside = inside.size() == width && box.rows.begin >= 0 && box.rows.end <= extent.height;
  for (Index image = 0; image < box.images.size() && !all_inside; ++image) {
    for (Index row = box.rows.begin; row < box.rows.end; ++row) {
      float* const line = to + image * layout.image + (row - box.rows.begin) * layout.row;
      const auto clear = [&](Index begin, Index end) {
        if (begin < end) std::memset(line + begin * layout.pixel, 0, (end - begin) * layout.pixel * sizeof(float));
      };
      clear(0, row >= 0 && row < extent.height ? inside.begin : inside.end);
      clear(inside.end, width);
    }
  }
  write_box(reader, extent, box, to, layout);
}

void write_box(Evaluator& writer, const Extent& extent, const Box& box, float* from, const Layout& layout) {
  for_each_run(extent, box, layout,
               [&](Range pixels, Index offset) { writer.run(pixels, box.channels, from + offset, layout.pixel); });
}

void finish_box(Evaluator& writer, const Extent& extent, const Box& box) {
  if (writer.has_rest())
    for_each_run(extent, box, {}, [&](Range pixels, Index /*offset*/) { writer.run(pixels, box.channels); });
}

}  // namespace hubel::cpu
