// Max, average and adaptive average pooling, and their gradients.

#include <cstring>
#include <optional>

#include "cpu/boxes.h"
#include "cpu/kernel.h"
#include "ops/windows.h"

namespace hubel::cpu {
namespace {

std::vector<Span> to_spans(const std::vector<PoolWindow>& windows) {
  std::vector<Span> spans;
  spans.reserve(windows.size());
  for (const PoolWindow& w : windows) spans.push_back({w.first, w.count, w.step, 1.0F / static_cast<float>(w.divisor)});
  return spans;
}

Range rows_of(const Span& span) {
  return {span.first, span.first + std::max<Index>(span.count - 1, 0) * span.step + 1};
}

/// An item is a band of whole rows of one image, in one slice of the channels.
class PoolingKernel final : public FusedKernel {
 public:
  PoolingKernel(const Job& job, Pooling kind, bool adaptive)
      : FusedKernel(job), kind_(kind), backward_(kind == Pooling::MaxGradient || kind == Pooling::AverageGradient) {
    const Dims& first = job.graph->dims(job.anchor->inputs[0]);
    const Dims& result = job.graph->dims(job.anchor->outputs[0]);
    const Dims& x = backward_ ? result : first;
    const Dims& y = backward_ ? first : result;
    x_extent_ = {x[0], x[2], x[3]};
    y_extent_ = {y[0], y[2], y[3]};
    const auto spans = [&](int axis) {
      return to_spans(adaptive ? adaptive_windows(x[2 + axis], y[2 + axis])
                               : pool_windows(job.anchor->ints, axis, x[2 + axis], y[2 + axis]));
    };
    rows_ = spans(0);
    columns_ = spans(1);
    if (kind != Pooling::AverageGradient) x_ = Program::reader(job, backward_ ? 1 : 0);
    if (backward_) dy_ = Program::reader(job, 0);

    channels_ = x[1];
    const Index pixels_per_row = ceil_div(x[2], y[2]) * x[3];
    slice_ = even_piece(channels_, std::max<Index>(64, 4 * band_floats / pixels_per_row), simd_.lanes);
    for (const auto& [windows, size] : {std::pair(&rows_, x[2]), std::pair(&columns_, x[3])}) {
      Index end = 0;
      for (const Span& span : *windows) {
        overlaps_ |= span.first < end;
        has_gaps_ |= span.first > end || span.step > 1;
        end = rows_of(span).end;
      }
      has_gaps_ |= end < size;
    }
    cut_bands(std::max<Index>(band_floats / (pixels_per_row * slice_), overlaps_ ? 4 : 1));
    schedule(job, x[0] * std::ssize(bands_) * ceil_div(channels_, slice_), 2 * element_count(x));
  }

 private:
  static constexpr Index band_floats = 4 << 10;

  struct Band {
    /// Its windows, the input rows that they cover, and the rows whose gradient it writes.
    Range windows, covered, owned;
  };

  void cut_bands(Index height) {
    const Index count = std::ssize(rows_);
    Index owned_from = 0;
    // A dilated window that loses taps to the padding may start after its successors.
    const Index disorder = rows_[0].step;
    for (Index top = 0; top < count; top += height) {
      Band band{{top, std::min(top + height, count)}, rows_of(rows_[top]), {}};
      if (backward_) {
        const Index end =
            band.windows.end == count ? x_extent_.height : std::max(owned_from, rows_[band.windows.end].first);
        band.owned = {std::exchange(owned_from, end), end};
        if (band.owned.size() == 0) continue;
        Range& windows = band.windows;
        const Index margin = disorder - 1;
        while (windows.begin > 0 && rows_of(rows_[windows.begin - 1]).end + margin > band.owned.begin) --windows.begin;
        while (windows.end < count && rows_[windows.end].first - margin < band.owned.end) ++windows.end;
        band.covered = band.owned;
      }
      for (Index window = band.windows.begin; window < band.windows.end; ++window) {
        const Range rows = rows_of(rows_[window]);
        band.covered = {std::min(band.covered.begin, rows.begin), std::max(band.covered.end, rows.end)};
      }
      most_covered_ = std::max(most_covered_, band.covered.size());
      most_windows_ = std::max(most_windows_, band.windows.size());
      bands_.push_back(band);
    }
  }

  void run_part(const Part& part) const override {
    std::optional<Evaluator> x;
    std::optional<Evaluator> dy;
    if (x_) x.emplace(*x_, part.buffers, part.scratch);
    if (dy_) dy.emplace(*dy_, part.buffers, part.scratch);
    const bool stages = x_ && !x_->is_plain();
    float* const staging = part.scratch.take(stages ? most_covered_ * x_extent_.width * slice_ : 0);
    float* const x_grad = part.scratch.take(backward_ ? most_covered_ * x_extent_.width * slice_ : 0);
    float* const y = part.scratch.take(most_windows_ * y_extent_.width * slice_);
    const Index slices = ceil_div(channels_, slice_);

    for (Index item = part.items.begin; item < part.items.end; ++item) {
      const Range channels = piece(channels_, slice_, item % slices);
      const Band& band = bands_[item / slices % bands_.size()];
      const Index image = item / slices / std::ssize(bands_);
      const Layout x_layout = Layout::dense(0, x_extent_.width, channels.size());
      const Layout y_layout = Layout::dense(0, y_extent_.width, channels.size());
      const auto x_box = [&](Range rows) { return Box{{image, image + 1}, rows, {0, x_extent_.width}, channels}; };
      const Box y_box{{image, image + 1}, band.windows, {0, y_extent_.width}, channels};

      PoolRow row{staging, x_layout.row,    channels.size(), y,        x_grad, x_layout.row, channels.size(),
                  {},      columns_.data(), y_extent_.width, overlaps_};
      if (stages) {
        read_box(*x, x_extent_, x_box(band.covered), staging, x_layout);
      } else if (x) {
        row.in_pixel = channels_;
        row.in_row = x_extent_.width * channels_;
        row.ahead = band.covered.size() * row.in_row;
        row.in = x->plain() + (image * x_extent_.height + band.covered.begin) * row.in_row + channels.begin;
      }
      if (dy) {
        read_box(*dy, y_extent_, y_box, y, y_layout);
        if (overlaps_ || has_gaps_) std::memset(x_grad, 0, band.covered.size() * x_layout.row * sizeof(float));
      }
      for (Index window = band.windows.begin; window < band.windows.end; ++window, row.out += y_layout.row) {
        row.rows = rows_[window];
        row.rows.first -= band.covered.begin;
        simd_.pool[static_cast<int>(kind_)](row);
      }
      if (backward_) {
        write_box(part.writer, x_extent_, x_box(band.owned),
                  x_grad + (band.owned.begin - band.covered.begin) * x_layout.row, x_layout);
      } else {
        write_box(part.writer, y_extent_, y_box, y, y_layout);
      }
    }
  }

  Pooling kind_;
  bool backward_, overlaps_ = false, has_gaps_ = false;
  Extent x_extent_, y_extent_;
  std::vector<Span> rows_, columns_;
  std::optional<Program> x_, dy_;
  std::vector<Band> bands_;
  Index channels_ = 0, slice_ = 0, most_covered_ = 0, most_windows_ = 0;
};

}  // namespace

KernelPointer prepare_pooling(const Job& job, Pooling kind, bool adaptive) {
  return std::make_unique<PoolingKernel>(job, kind, adaptive);
}

}  // namespace hubel::cpu
