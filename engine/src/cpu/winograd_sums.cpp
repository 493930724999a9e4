// Winograd's algorithm for the weight gradient, which is summed in the transformed domain and transformed back once.

#include "cpu/winograd_sums.h"

#include "cpu/convolution.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

class WinogradWeightGrad final : public WeightGradKernel {
 public:
  WinogradWeightGrad(const Job& job, const Cells& cells, const Pass& pass)
      : WeightGradKernel(job, pass, widest_in_slice(pass, cells), widest_slice),
        cells_(cells),
        panel_(even_piece(in_slice_, simd_.panel, simd_.lanes)),
        block_(block_size()),
        band_(block_ < cells_.count() ? out_slice_ : even_piece(out_slice_, 4 * tile_rows, tile_rows)),
        inputs_(cells_.points, block_ * cells_.tiles, round_up(panel_, simd_.lanes)),
        gradients_(cells_.points, block_ * cells_.tiles, round_up(out_slice_, simd_.lanes)),
        sums_(cells_, gradients_, inputs_, block_ * cells_.tiles, band_) {
    schedule(ceil_div(cells_.count(), block_));
  }

 private:
  /// Wide slices transform each tile less often.
  static constexpr Index widest_slice = 256;

  /// With few tiles, threads share out the channels, so that none needs a copy of the sums.
  static Index widest_in_slice(const Pass& pass, const Cells& cells) {
    const Index for_all_threads = std::max<Index>(pass.in_channels / get_num_threads(), routines().panel);
    return std::min(widest_slice / pass.layer.rows.stride,
                    cells.count() * cells.tiles <= 6 * winograd_summed_tiles ? for_all_threads : widest_slice);
  }

  /// With a single block, the sums are finished band by band and never leave the cache.
  Index block_size() const {
    const Index tiles = cells_.count() * cells_.tiles;
    if (tiles <= 2 * winograd_summed_tiles && slice_count() >= get_num_threads()) return cells_.count();
    return cells_.block_size(std::clamp(tiles * slice_count() / get_num_threads(), tile_rows, winograd_summed_tiles));
  }

  void run_task(const Task& task) const override {
    const Index phases = cells_.phases();
    const Index panels = ceil_div(task.in.size(), panel_) * phases;
    const Index apart = block_ < cells_.count() ? sums_.floats() : 0;
    Passage x(cells_, cells_.in, task.x, task.scratch, block_, panel_);
    Passage dy(cells_, cells_.out, task.dy, task.scratch, block_, out_slice_);
    float* const inputs = task.scratch.take(inputs_.floats());
    float* const gradients = task.scratch.take(gradients_.floats());
    float* const sums = task.scratch.take((panels - 1) * apart + sums_.floats());
    Multiplier multiply(simd_);
    for (Index block = task.blocks.begin; block < task.blocks.end; ++block) {
      const Range cells = piece(cells_.count(), block_, block);
      const Range next = piece(cells_.count(), block_, block + 1);
      const Index tiles = cells.size() * cells_.tiles;
      dy.read(cells, task.out, 0, gradients, gradients_);
      multiply.expect(Multiplier::steps(cells_.planes * panels, task.out.size(), tiles));
      x.queue(multiply, next, task.in);
      dy.queue(multiply, next, task.out);
      for (Index panel = 0; panel < panels; ++panel) {
        const Range in = piece(task.in.size(), panel_, panel / phases);
        x.read(cells, in.moved(task.in.begin), panel % phases, inputs, inputs_);
        for (Index first = 0; first < task.out.size(); first += band_) {
          const PlaneSums::Slice slice{sums + panel * apart, std::min(band_, task.out.size() - first), in.size(),
                                       panel % phases};
          sums_.add(multiply, slice, gradients + first, inputs, tiles, block > task.blocks.begin);
          if (block + 1 == task.blocks.end)
            sums_.store(slice, task.result + first * pass_.taps * group_in_ + in.begin, group_in_);
        }
      }
    }
  }

  const Cells cells_;
  const Index panel_, block_, band_;
  const Planes inputs_, gradients_;
  const PlaneSums sums_;
};

}  // namespace

PlaneSums::PlaneSums(const Cells& cells, const Planes& dy, const Planes& x, Index tiles, Index rows)
    : cells_(cells),
      dy_(dy),
      x_(x),
      sums_(cells.points, rows, x.row),
      rows_(multiples(rows, 1)),
      sum_rows_(multiples(rows, x.row)),
      depth_(multiples(tiles, dy.row)) {
  for (Index phase = 0; phase < cells.phases(); ++phase) runs_.push_back(cells.runs({phase, phase + 1}));
}

void PlaneSums::add(Multiplier& multiply, const Slice& slice, const float* dy, const float* x, Index tiles,
                    bool accumulate) const {
  for (const auto& [planes, live] : runs_[slice.phase]) {
    multiply({.a = dy + planes.begin * dy_.plane,
              .a_rows = rows_.data(),
              .a_depth = depth_.data(),
              .b = x + planes.begin * x_.plane,
              .b_stride = x_.row,
              .c = slice.sums + planes.begin * sums_.plane,
              .c_rows = sum_rows_.data(),
              .rows = slice.rows,
              .columns = slice.columns,
              .depth = live.size() * tiles,
              .accumulate = accumulate,
              .count = planes.size(),
              .a_step = dy_.plane,
              .b_step = x_.plane,
              .c_step = sums_.plane});
  }
}

void PlaneSums::store(const Slice& slice, float* weights, Index channels) const {
  Scratch scratch;
  const Index stride = cells_.kernel * cells_.kernel * channels;
  const Tile* const list = cells_.list_kernels(slice.phase, channels, slice.rows, stride, scratch);
  cells_.transforms.weight_gradient({list, slice.rows, slice.columns, slice.sums, sums_.row, sums_.plane, stride},
                                    {weights});
}

KernelPointer winograd_weight_grad(const Job& job, const Pass& pass, int rule) {
  return std::make_unique<WinogradWeightGrad>(job, Cells(pass, rule), pass);
}

}  // namespace hubel::cpu
