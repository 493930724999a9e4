// Convolution by Winograd's algorithm, in a half to a sixth of the multiplications. Each thread takes
// a block of tiles through the input transform, a matrix product for each transformed value, and the
// output transform, so that the transformed values never leave the cache.

#include "core/system.h"
#include "cpu/convolution.h"
#include "cpu/winograd_sums.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

/// Weights that are transformed on the way serve blocks of this many tiles.
constexpr Index tiles_on_the_way = 12 * tile_rows;

Index cached_floats() { return system::level2_cache_bytes() / Index{sizeof(float)}; }
Index band_floats() { return 3 * std::max<Index>(cached_floats(), 256 << 10) / 5; }
Index transformed_floats(const Pass& pass, const Cells& cells) {
  return cells.planes * cells.phases() * pass.in_channels * pass.out_channels / pass.groups;
}

/// Rows are tiles and columns are output channels. An item is one panel of a block.
class WinogradKernel final : public FusedKernel {
 public:
  WinogradKernel(const Job& job, const Pass& pass, int rule)
      : FusedKernel(job),
        pass_(pass),
        reader_(Program::reader(job, 0)),
        weights_(job.anchor->inputs[1]),
        cells_(pass, rule),
        packs_ahead_(job.constant_sources || winograd_packs_ahead(pass, rule)),
        group_in_(pass.in_channels / pass.groups),
        group_out_(pass.out_channels / pass.groups),
        phase_floats_(round_up(pass.in_channels, simd_.lanes)),
        block_(block_size()),
        panel_(balanced_panel(group_out_, pass.groups * ceil_div(cells_.count(), block_))),
        stride_(round_up(panel_, simd_.lanes)),
        group_panels_(ceil_div(group_out_, panel_)),
        panels_(pass.groups * group_panels_),
        band_(packs_ahead_
                  ? group_in_
                  : even_piece(group_in_, band_floats() / (cells_.planes * cells_.in.phases * stride_), most_lanes)),
        inputs_(cells_.points, block_ * cells_.tiles, cells_.in.phases * phase_floats_),
        products_(cells_.points, block_ * cells_.tiles, stride_),
        packed_(cells_.points, cells_.in.phases * band_, stride_),
        input_rows_(multiples(block_ * cells_.tiles, inputs_.row)),
        product_rows_(multiples(block_ * cells_.tiles, stride_)),
        whole_band_(depth_offsets(band_)),
        last_band_(depth_offsets((group_in_ - 1) % band_ + 1)) {
    const Index matrices = panels_ * cells_.out.phases;
    for (Index phase = 0; phase < cells_.out.phases; ++phase)
      runs_.push_back(cells_.runs({phase, phase + cells_.in.phases}));
    if (job.companion != nullptr) {
      x_ = Program::reader(job.of_companion(), 0);
      sums_ = std::make_unique<PlaneSums>(cells_, inputs_, products_, block_ * cells_.tiles, group_in_);
      sum_gradient(job.companion->outputs[0], matrices * sums_->floats());
    }
    schedule(job, ceil_div(cells_.count(), block_) * panels_, static_cast<Index>(pass.multiplications / 32),
             packs_ahead_ ? matrices * packed_.floats() : 0, panels_);
  }

 private:
  Index block_size() const {
    const Index threads = get_num_threads();
    const Index tiles = cells_.count() * cells_.tiles;
    const Index usual = (cells_.points == 4 ? 9 : cells_.points == 5 ? 6 : 4) * tile_rows;
    // Threads that share a block all transform its inputs, which pays only where the weights outweigh those.
    const bool shares =
        !packs_ahead_ || 3 * tiles < pass_.out_channels * cells_.out.phases || tiles < tile_rows * threads;
    const Index for_all_threads =
        ceil_div(tiles * (shares ? ceil_div(pass_.out_channels, 2 * simd_.lanes) : 1), threads);
    if (!packs_ahead_)
      return even_piece(cells_.count(), std::clamp(for_all_threads, tile_rows, tiles_on_the_way) / cells_.tiles);
    // A larger block is worth it if each thread then reads the weights just once.
    const Index most = 2 * tiles <= 3 * usual * threads ? 3 * usual / 2 : usual;
    return cells_.block_size(std::clamp(for_all_threads, tile_rows, most));
  }

  Dims depth_offsets(Index channels) const {
    Dims offsets(cells_.in.phases * channels);
    for (Index k = 0; k < std::ssize(offsets); ++k) offsets[k] = k / channels * phase_floats_ + k % channels;
    return offsets;
  }

  /// Within its group.
  Range channels_of(Index panel) const { return piece(group_out_, panel_, panel % group_panels_); }

  /// Input phases go `depth` rows apart, and output phases into planes of their own.
  void transform_weights(const float* weights, Index panel, Range in, Range phases, Index depth, float* to) const {
    Scratch scratch;
    const Range out = channels_of(panel);
    const Index group = panel / group_panels_;
    const Index tap_floats = pass_.backward ? group_out_ : in.size() * stride_ + most_lanes;
    const Index stride = pass_.backward ? pass_.taps * group_out_ : stride_;
    if (pass_.backward) {
      // Its vectors run along the weights as they are stored.
      weights += (group * group_in_ + in.begin) * stride + out.begin;
    } else {
      float* const turned = scratch.take(pass_.taps * tap_floats);
      for (Index tap = 0; tap < pass_.taps; ++tap)
        pack_tap(simd_, pass_, weights, group, tap, in, out, turned + tap * tap_floats, stride_);
      weights = turned;
    }
    for (Index phase = phases.begin; phase < phases.end; ++phase) {
      const Tile* const list = cells_.list_kernels(phase, tap_floats, in.size(), stride, scratch);
      cells_.transforms.weight({list, in.size(), out.size(), to, packed_.row, packed_.plane, stride}, {weights});
      to += pass_.backward ? packed_.floats() : depth * stride_;
    }
  }

  void pack(Buffers buffers, float* packed) const override {
    const Index bands = ceil_div(group_in_, most_lanes);
    const Index panel_floats = cells_.out.phases * packed_.floats();
    parallel_ranges(panels_ * bands, panels_ * panel_floats, [&](Range items) {
      for (Index item = items.begin; item < items.end; ++item) {
        const Range in = piece(group_in_, most_lanes, item % bands);
        transform_weights(buffer(buffers, weights_), item / bands, in, {0, cells_.phases()}, group_in_,
                          packed + item / bands * panel_floats + in.begin * stride_);
      }
    });
  }

  /// `matrix` counts the panels' output phases.
  PlaneSums::Slice slice_of(float* sums, Index matrix) const {
    return {sums + matrix * sums_->floats(), group_in_, channels_of(matrix / cells_.out.phases).size(),
            matrix % cells_.out.phases};
  }

  void store_gradient(float* gradient, float* sums) const override {
    parallel_for(panels_ * cells_.out.phases, [&](Index matrix) {
      sums_->store(slice_of(sums, matrix), gradient + channels_of(matrix / cells_.out.phases).begin, group_out_);
    });
  }

  /// `band` is memory for weights that are transformed on the way.
  void multiply_planes(const Part& part, Multiplier& multiply, Index matrix, Index tiles, const float* inputs,
                       float* band, float* products) const {
    const Index panel = matrix / cells_.out.phases;
    const Index phase = matrix % cells_.out.phases;
    const float* const weights = packs_ahead_ ? part.packed + matrix * packed_.floats() : band;
    for (Index first = 0; first < group_in_; first += band_) {
      const Range in{first, std::min(first + band_, group_in_)};
      if (!packs_ahead_)
        transform_weights(buffer(part.buffers, weights_), panel, in, {phase, phase + cells_.in.phases}, in.size(),
                          band);
      for (const auto& [planes, live] : runs_[phase]) {
        multiply({.a = inputs + planes.begin * inputs_.plane + panel / group_panels_ * group_in_ + first,
                  .a_rows = input_rows_.data(),
                  .a_depth = (in.size() == band_ ? whole_band_ : last_band_).data() + live.begin * in.size(),
                  .b = weights + planes.begin * packed_.plane + live.begin * in.size() * stride_,
                  .b_stride = stride_,
                  .c = products + planes.begin * products_.plane,
                  .c_rows = product_rows_.data(),
                  .rows = tiles,
                  .columns = channels_of(panel).size(),
                  .depth = live.size() * in.size(),
                  .accumulate = first > 0,
                  .count = planes.size(),
                  .a_step = inputs_.plane,
                  .b_step = packed_.plane,
                  .c_step = products_.plane});
      }
    }
  }

  void run_part(const Part& part) const override {
    Evaluator reader(reader_, part.buffers, part.scratch);
    Passage source(cells_, cells_.in, reader, part.scratch, block_, pass_.in_channels);
    Passage result(cells_, cells_.out, part.writer, part.scratch, block_, panel_);
    std::optional<Evaluator> x_reader;
    std::optional<Passage> x;
    if (x_)
      x.emplace(cells_, cells_.out, x_reader.emplace(*x_, part.buffers, part.scratch), part.scratch, block_, panel_);
    float* const inputs = part.scratch.take(inputs_.floats());
    float* const products = part.scratch.take(products_.floats());
    float* const band = part.scratch.take(packs_ahead_ ? 0 : packed_.floats());
    const Range in{0, pass_.in_channels};
    Multiplier multiply(simd_);
    for (Index block = part.items.begin / panels_; block * panels_ < part.items.end; ++block) {
      const Range cells = piece(cells_.count(), block_, block);
      const Range next = piece(cells_.count(), block_, block + 1);
      const Range panels = clip(part.items.moved(-block * panels_), panels_);
      const Index tiles = cells.size() * cells_.tiles;
      for (Index phase = 0; phase < cells_.in.phases; ++phase)
        source.read(cells, in, phase, inputs + phase * phase_floats_, inputs_);
      multiply.expect(
          Multiplier::steps(cells_.planes * panels.size() * (x ? 2 : 1), tiles, cells_.phases() * group_in_));
      if (x) x->queue(multiply, cells, {0, pass_.out_channels});
      result.queue(multiply, cells, {0, pass_.out_channels});
      source.queue(multiply, next, in);
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Range out = channels_of(panel).moved(panel / group_panels_ * group_out_);
        for (Index phase = 0; phase < cells_.out.phases; ++phase) {
          const Index matrix = panel * cells_.out.phases + phase;
          multiply_planes(part, multiply, matrix, tiles, inputs, band, products);
          result.write(cells, out, phase, products, products_);
          if (phase + 1 == cells_.out.phases) result.finish(cells, out);
          if (!x) continue;
          x->read(cells, out, phase, products, products_);
          sums_->add(multiply, slice_of(part.gradient, matrix), inputs, products, tiles, true);
        }
      }
    }
  }

  const Pass pass_;
  const Program reader_;
  const ValueId weights_;
  const Cells cells_;
  const bool packs_ahead_;
  const Index group_in_, group_out_, phase_floats_, block_, panel_, stride_, group_panels_, panels_;
  /// The input channels whose transformed weights exist at a time.
  const Index band_;
  const Planes inputs_, products_, packed_;
  const Dims input_rows_, product_rows_, whole_band_, last_band_;
  /// For each of the output's phases.
  std::vector<std::vector<Cells::Run>> runs_;
  /// If the weight gradient is made too: the layer's input, and its products with the transformed dy.
  std::optional<Program> x_;
  std::unique_ptr<PlaneSums> sums_;
};

}  // namespace

bool winograd_packs_ahead(const Pass& pass, int rule) {
  const Cells cells(pass, rule);
  return transformed_floats(pass, cells) < cached_floats() || cells.count() * cells.tiles > 2 * tiles_on_the_way ||
         pass.out_channels < 4 * routines().lanes;
}

bool winograd_joins_gradients(const Pass& pass, int rule) {
  const Cells cells(pass, rule);
  // Each part sums all of the gradient, which must be small and serve many tiles.
  return pass.groups == 1 && transformed_floats(pass, cells) <= 3 * cached_floats() / 4 &&
         cells.count() * cells.tiles >= 300 * get_num_threads();
}

KernelPointer winograd_convolution(const Job& job, const Pass& pass, int rule) {
  return std::make_unique<WinogradKernel>(job, pass, rule);
}

}  // namespace hubel::cpu
