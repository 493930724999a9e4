#include "cpu/tiling.h"

#include "cpu/kernel.h"

namespace hubel::cpu {
namespace {

/// A weight's index grows by `tap_stride` with each tap, and by `unit_stride` with each unit.
Sweep make_sweep(const SlidingAxis& axis, bool backward, Index tap_stride, Index unit_stride) {
  Sweep sweep;
  sweep.input = backward ? axis.output : axis.input;
  sweep.output = backward ? axis.input : axis.output;
  sweep.step = backward ? axis.units : axis.stride;
  sweep.phases.resize(backward ? std::min(axis.stride, axis.input) : axis.units);
  bool first = true;
  for (Index tap = 0; tap < axis.kernel; ++tap) {
    const Index shift = tap * axis.dilation - axis.padding;
    for (Index unit = 0; unit < axis.units; ++unit) {
      const Index phase = backward ? floor_mod(shift, axis.stride) : unit;
      const Index offset = backward ? unit - floor_div(shift, axis.stride) * axis.units : shift;
      if (phase >= sweep.phase_count()) continue;
      sweep.phases[phase].push_back({offset, tap * tap_stride + unit * unit_stride});
      sweep.lowest = first ? offset : std::min(sweep.lowest, offset);
      sweep.highest = first ? offset : std::max(sweep.highest, offset);
      first = false;
    }
  }
  return sweep;
}

bool is_identity(const Sweep& sweep) {
  return sweep.phase_count() == 1 && sweep.step == 1 && sweep.lowest == 0 && sweep.highest == 0 &&
         sweep.input == sweep.output;
}

}  // namespace

Pass::Pass(const SlidingShape& shape, bool is_backward)
    : layer(shape),
      backward(is_backward),
      batch(layer.batch),
      in_channels(backward ? layer.out_channels : layer.in_channels),
      out_channels(backward ? layer.in_channels : layer.out_channels),
      groups(layer.groups) {
  const Index window = layer.rows.kernel * layer.columns.kernel;
  taps = window * layer.rows.units * layer.columns.units;
  multiplications = static_cast<double>(batch * layer.rows.output * layer.columns.output * layer.out_channels) *
                    static_cast<double>(window * layer.in_channels) / static_cast<double>(groups);
  rows = make_sweep(layer.rows, backward, layer.columns.kernel, window * layer.columns.units);
  columns = make_sweep(layer.columns, backward, 1, window);
}

Tiling::Tiling(const Pass& pass, Index positions, Index in_channels, Index out_channels, bool plain_input)
    : in_extent(pass.in_extent()), out_extent(pass.out_extent()), rows_(pass.rows), columns_(pass.columns) {
  if (is_identity(rows_) && is_identity(columns_)) {
    // No pixel has neighbours, so all of them form one column.
    in_extent = out_extent = {1, pass.batch * rows_.input * columns_.input, 1};
    rows_.input = rows_.output = in_extent.height;
    columns_.input = columns_.output = 1;
  }
  const std::array<Index, 3> whole{in_extent.batch, rows_.positions(), columns_.positions()};
  positions = std::clamp<Index>(positions, 1, whole[0] * whole[1] * whole[2]);
  // Overlapping windows read a border round each block, which a flat block would mostly be.
  const Index least_rows = rows_.reach(1) > rows_.step ? std::min<Index>(4, whole[1]) : 1;
  sizes_[2] = even_piece(whole[2], std::max(positions / least_rows, std::min<Index>(positions, 8)));
  sizes_[1] = even_piece(whole[1], positions / sizes_[2], whole[2] == 1 && positions > tile_rows ? tile_rows : 1);
  sizes_[0] =
      sizes_[1] == whole[1] && sizes_[2] == whole[2] ? even_piece(whole[0], positions / (whole[1] * whole[2])) : 1;
  for (int axis = 0; axis < 3; ++axis) counts_[axis] = ceil_div(whole[axis], sizes_[axis]);

  const auto stays_inside = [](const Sweep& sweep, Index count) {
    return sweep.lowest >= 0 && sweep.lowest + sweep.reach(count) <= sweep.input;
  };
  in_place_ = plain_input && stays_inside(rows_, whole[1]) && stays_inside(columns_, counts_[2] * sizes_[2]);
  if (!in_place_) element_count({sizes_[0], rows_.reach(sizes_[1]), columns_.reach(sizes_[2]), in_channels});
  in_layout = in_place_ ? Layout::dense(in_extent.height, in_extent.width, pass.in_channels)
                        : Layout::dense(rows_.reach(sizes_[1]), columns_.reach(sizes_[2]), in_channels);
  out_layout = Layout::dense(sizes_[1] * rows_.phase_count(), sizes_[2] * columns_.phase_count(), out_channels);

  in_pixels.reserve(sizes_[0] * sizes_[1] * sizes_[2]);
  out_pixels.reserve(in_pixels.capacity());
  for (Index image = 0; image < sizes_[0]; ++image) {
    for (Index y = 0; y < sizes_[1]; ++y) {
      for (Index x = 0; x < sizes_[2]; ++x) {
        in_pixels.push_back(image * in_layout.image + y * rows_.step * in_layout.row +
                            x * columns_.step * in_layout.pixel);
        out_pixels.push_back(image * out_layout.image + y * rows_.phase_count() * out_layout.row +
                             x * columns_.phase_count() * out_layout.pixel);
      }
    }
  }
  list_phases();
}

void Tiling::list_phases() {
  for (Index row = 0; row < rows_.phase_count(); ++row) {
    for (Index column = 0; column < columns_.phase_count(); ++column) {
      Phase& phase = phases.emplace_back();
      phase.out_offset = row * out_layout.row + column * out_layout.pixel;
      for (const Sweep::Tap& y : rows_.phases[row]) {
        for (const Sweep::Tap& x : columns_.phases[column]) {
          phase.offsets.push_back((y.offset - rows_.lowest) * in_layout.row +
                                  (x.offset - columns_.lowest) * in_layout.pixel);
          phase.weights.push_back(y.weight + x.weight);
        }
      }
    }
  }
}

Tiling::Block Tiling::block(Index index, Range in_channels, Range out_channels) const {
  const Range images = piece(in_extent.batch, sizes_[0], index / counts_[2] / counts_[1]);
  const Range rows = piece(rows_.positions(), sizes_[1], index / counts_[2] % counts_[1]);
  // The last block of a row is as wide as the others, so that one table serves all.
  const Range columns{index % counts_[2] * sizes_[2], (index % counts_[2] + 1) * sizes_[2]};
  const auto inputs = [](const Sweep& sweep, Range range) {
    const Index begin = range.begin * sweep.step + sweep.lowest;
    return Range{begin, begin + sweep.reach(range.size())};
  };
  const auto outputs = [](const Sweep& sweep, Range range) {
    return Range{range.begin * sweep.phase_count(), range.end * sweep.phase_count()};
  };
  return {{images, inputs(rows_, rows), inputs(columns_, columns), in_channels},
          {images, outputs(rows_, rows), outputs(columns_, columns), out_channels},
          images.size() * rows.size() * columns.size()};
}

Dims Tiling::places_in_output(Index channels) const {
  Dims places;
  for (Index image = 0; image < sizes_[0]; ++image) {
    for (Index y = 0; y < sizes_[1]; ++y) {
      for (Index x = 0; x < sizes_[2]; ++x)
        places.push_back(((image * out_extent.height + y) * out_extent.width + x) * channels);
    }
  }
  return places;
}

Index Tiling::first_output(const Block& block) const {
  const Box& box = block.out;
  if (phases.size() > 1 || box.columns.end > out_extent.width) return -1;
  return (box.images.begin * out_extent.height + box.rows.begin) * out_extent.width + box.columns.begin;
}

const float* Tiling::fetch(Evaluator& reader, const Block& block, float* staging) const {
  const Box& box = block.in;
  if (in_place_) {
    return reader.plain() + box.images.begin * in_layout.image + box.rows.begin * in_layout.row +
           box.columns.begin * in_layout.pixel + box.channels.begin;
  }
  read_box(reader, in_extent, box, staging, in_layout);
  return staging;
}

}  // namespace hubel::cpu
