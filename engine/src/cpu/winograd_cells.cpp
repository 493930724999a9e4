#include "cpu/winograd_cells.h"

#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// Each phase's row and column. In this order, those that share their row with (0, 0) are neighbours, and so are
/// those that share their column with it.
constexpr std::array<std::array<Index, 2>, 4> phase_places{{{0, 1}, {0, 0}, {1, 0}, {1, 1}}};

std::array<Index, 2> place_of(Index phase, Index phases) { return phase_places[phases == 1 ? 1 : phase]; }

/// A bit for each of `count` places, `step` apart, that lies within `size`.
unsigned inside(Index first, Index step, Index count, Index size) {
  if (first >= 0 && first + (count - 1) * step >= 0 && std::max(first, first + (count - 1) * step) < size)
    return (1U << count) - 1;
  unsigned bits = 0;
  for (Index i = 0; i < count; ++i, first += step) bits |= static_cast<unsigned>(first >= 0 && first < size) << i;
  return bits;
}

}  // namespace

int Cells::kernel_for(const SlidingShape& layer) {
  const SlidingAxis& a = layer.rows;
  const SlidingAxis& b = layer.columns;
  const bool is_square = a.kernel == b.kernel && a.stride == b.stride && a.dilation == b.dilation;
  const bool fits = a.stride == 1 ? a.dilation <= 6 : a.stride == 2 && a.dilation == 1;
  return is_square && fits && a.kernel <= 14 ? static_cast<int>(ceil_div(a.kernel, a.stride)) : 0;
}

Cells::Cells(const Pass& pass, int number)
    : rule(winograd_rules[number]),
      transforms(routines().winograd[number]),
      points(rule.tile + rule.kernel - 1),
      planes(points * points),
      tiles(pass.layer.rows.dilation * pass.layer.rows.dilation),
      kernel(pass.layer.rows.kernel) {
  const Index stride = pass.layer.rows.stride;
  const Index dilation = pass.layer.rows.dilation;
  tap_step_ = pass.backward ? -stride : stride;
  std::array<Index, 2> in_origin{};
  std::array<Index, 2> out_origin{};
  for (int axis = 0; axis < 2; ++axis) {
    const Index padding = (axis == 0 ? pass.layer.rows : pass.layer.columns).padding;
    in_origin[axis] = -padding;
    if (pass.backward) {
      // The phases of an even kernel read the same inputs only if they start at an even place of the padded image.
      out_origin[axis] = kernel % 2 == 0 ? -(padding % stride) : 0;
      in_origin[axis] = -floor_div((kernel - 1) * dilation - padding - out_origin[axis], stride);
    }
    for (Index phase = 0; phase < stride; ++phase) {
      const Index first =
          pass.backward ? (phase + out_origin[axis] + padding - stride * in_origin[axis]) / dilation : phase;
      taps_[axis][phase] = {first, inside(first, tap_step_, rule.kernel, kernel)};
    }
  }
  const Index in_stride = pass.backward ? 1 : stride;
  const Index out_stride = stride / in_stride;
  in = {pass.in_extent(), in_origin[0],          in_origin[1],    in_stride * dilation,
        points,           in_stride * in_stride, transforms.input};
  out = {pass.out_extent(),         out_origin[0], out_origin[1],
         out_stride * dilation,     rule.tile,     out_stride * out_stride,
         transforms.output_gradient};
  down_ = ceil_div(out.extent.height - out.top, rule.tile * out.step);
  across_ = ceil_div(out.extent.width - out.left, rule.tile * out.step);
}

Index Cells::block_size(Index most) const {
  const Index threads = get_num_threads();
  const Index blocks = ceil_div(count(), std::max<Index>(most / tiles, 1));
  return ceil_div(count(), blocks >= threads ? round_up(blocks, threads) : blocks);
}

bool Cells::is_live(Index phase, Index plane) const {
  const std::array<Index, 2> place = place_of(phase, phases());
  // The last point takes the last tap alone.
  const auto is_zero = [&](int axis, Index point) {
    return point == points - 1 && taps_[axis][place[axis]].present >> (rule.kernel - 1) == 0;
  };
  return !is_zero(0, plane / points) && !is_zero(1, plane % points);
}

std::vector<Cells::Run> Cells::runs(Range some_phases) const {
  if (phases() == 1) return {{{0, planes}, {0, 1}}};
  std::vector<Run> all;
  for (Index plane = 0; plane < planes; ++plane) {
    Range live;
    for (Index at = 0; at < some_phases.size(); ++at) {
      if (is_live(some_phases.begin + at, plane)) live = {live.size() == 0 ? at : live.begin, at + 1};
    }
    if (all.empty() || all.back().live.begin != live.begin || all.back().live.end != live.end)
      all.push_back({{plane, plane}, live});
    ++all.back().planes.end;
  }
  return all;
}

const Tile* Cells::list_kernels(Index phase, Index tap_stride, Index count, Index stride, Scratch& scratch) const {
  const auto [y, x] = place_of(phase, phases());
  Tile* const list = scratch.take<Tile>(count);
  for (Index i = 0; i < count; ++i) {
    list[i] = {i * stride + (taps_[0][y].first * kernel + taps_[1][x].first) * tap_stride,
               tap_step_ * kernel * tap_stride, tap_step_ * tap_stride, taps_[0][y].present, taps_[1][x].present};
  }
  return list;
}

Tile* Cells::list_tiles(const Side& side, const Box& box, Index phase, Index offset, const Layout& layout,
                        Tile* list) const {
  const auto [first_y, first_x] = place_of(phase, side.phases);
  const Index interleaved = side.phases == 1 ? side.step : 1;
  const Index advance = rule.tile * side.step;
  const Index reach = side.points * side.step;
  const Tile* const first = list;
  for (Index top = 0; top + reach <= box.rows.size(); top += advance) {
    for (Index left = 0; left + reach <= box.columns.size(); left += advance) {
      for (Index y = top + first_y; y < top + first_y + interleaved; ++y) {
        const unsigned rows = inside(box.rows.begin + y, side.step, side.points, side.extent.height);
        for (Index x = left + first_x; x < left + first_x + interleaved; ++x) {
          *list++ = {offset + y * layout.row + x * layout.pixel, side.step * layout.row, side.step * layout.pixel, rows,
                     inside(box.columns.begin + x, side.step, side.points, side.extent.width)};
        }
      }
    }
  }
  const Index in_image = list - first;
  for (Index left = (box.images.size() - 1) * in_image; left > 0; --left, ++list) {
    *list = list[-in_image];
    list->offset += layout.image;
  }
  return list;
}

Passage::Passage(const Cells& cells, const Cells::Side& side, Evaluator& program, Scratch& scratch, Index most_cells,
                 Index channels)
    : cells_(cells),
      side_(side),
      program_(program),
      copy_pixel_(round_up(channels, most_lanes)),
      list_(scratch.take<Tile>(most_cells * cells.tiles)),
      copy_(program.runs_inline()
                ? nullptr
                : scratch.take(most_cells * side.points * side.step * side.points * side.step * copy_pixel_)) {}

Tiles Passage::tiles(Range cells, Index phase, Index tensor_channels, Index channels, float* planes,
                     const Planes& layout) {
  const Layout whole = Layout::dense(side_.extent.height, side_.extent.width, tensor_channels);
  Tile* end = list_;
  Index copied = 0;
  cells_.for_each_box(side_, cells, {}, [&](const Box& box) {
    const Layout own = Layout::dense(box.rows.size(), box.columns.size(), copy_pixel_);
    const Index corner = box.images.begin * whole.image + box.rows.begin * whole.row + box.columns.begin * whole.pixel;
    end = tensor_channels > 0 ? cells_.list_tiles(side_, box, phase, corner, whole, end)
                              : cells_.list_tiles(side_, box, phase, copied, own, end);
    copied += box.images.size() * own.image;
  });
  return {list_, end - list_, channels, planes, layout.row, layout.plane};
}

void Passage::move_copy(Range cells, Range channels) {
  float* copy = copy_;
  cells_.for_each_box(side_, cells, channels, [&](const Box& box) {
    const Layout layout = Layout::dense(box.rows.size(), box.columns.size(), copy_pixel_);
    write_box(program_, side_.extent, box, copy, layout);
    copy += box.images.size() * layout.image;
  });
}

void Passage::read(Range cells, Range channels, Index phase, float* to, const Planes& layout) {
  if (copy_ != nullptr) {
    move_copy(cells, channels);
    return side_.transform(tiles(cells, phase, 0, channels.size(), to, layout), {copy_});
  }
  program_.for_each_start(channels, [&](const Start& start, Index columns, Range some) {
    side_.transform(tiles(cells, phase, columns, some.size(), to + some.begin - channels.begin, layout), start);
  });
}

void Passage::write(Range cells, Range channels, Index phase, float* from, const Planes& layout) {
  cells_.transforms.output(
      tiles(cells, phase, copy_ != nullptr ? 0 : program_.columns(), channels.size(), from, layout),
      copy_ != nullptr ? Finish{copy_} : program_.finish(0, channels.begin));
}

void Passage::finish(Range cells, Range channels) {
  if (copy_ != nullptr) return move_copy(cells, channels);
  cells_.for_each_box(side_, cells, channels, [&](const Box& box) { finish_box(program_, side_.extent, box); });
}

void Passage::queue(Prefetcher& ahead, Range cells, Range channels) const {
  cells_.for_each_box(side_, cells, channels, [&](const Box& box) { ahead.queue(program_, side_.extent, box); });
}

}  // namespace hubel::cpu
