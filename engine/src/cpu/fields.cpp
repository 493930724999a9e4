#include "cpu/fields.h"

#include "core/random.h"

namespace hubel::cpu {

FieldSource::FieldSource(const Job& job, const SlidingShape& layer, Dims square, const Layout& layout)
    : height_(layer.rows.output), width_(layer.columns.output), channels_(layer.in_channels), square_(std::move(square)) {
  const Index taps_per_run = layer.columns.dilation == 1 && layout.pixel == channels_ ? layer.columns.kernel : 1;
  for (Index tap = 0; tap < std::ssize(square_); tap += taps_per_run) runs_.push_back(square_[tap]);
  if (!is_dynamic(job)) return;

  templates_value_ = job.anchor->inputs[2];
  choice_value_ = job.anchor->inputs[3];
  choice_ = choice_value_ == no_value ? Choice::OwnTemplates : job.graph->dims(choice_value_).empty() ? Choice::Random : Choice::Assigned;
  bank_size_ = job.graph->dims(templates_value_)[0];
  rate_ = static_cast<float>(job.anchor->reals[0]);
  // An index names the centre, then the inner ring, then the outer one, each in reading order.
  for (Index ring = 0; ring <= reach; ++ring) {
    for (Index y = -ring; y <= ring; ++y) {
      for (Index x = -ring; x <= ring; ++x) {
        if (std::max(std::abs(y), std::abs(x)) == ring) shifts_.push_back(y * layout.row + x * layout.pixel);
      }
    }
  }
}

FieldSource::Reader::Reader(const FieldSource& source, Buffers buffers, Scratch& scratch, Index most_pixels)
    : source_(source),
      templates_(buffer<Index>(buffers, source.templates_value_)),
      choice_(buffer<Index>(buffers, source.choice_value_)),
      offsets_(scratch.take<Index>((source.choice_ == Choice::OwnTemplates ? most_pixels : source.bank_size_) * std::ssize(source.square_))),
      fields_(scratch.take<const Index*>(most_pixels)) {
  std::fill_n(fields_, most_pixels, source.square_.data());
  const Index taps = std::ssize(source.square_);
  for (Index i = 0; i < source.bank_size_ && source.choice_ != Choice::OwnTemplates; ++i) resolve(templates_ + i * taps, offsets_ + i * taps);
}

void FieldSource::Reader::resolve(const Index* indices, Index* offsets) const {
  for (size_t tap = 0; tap < source_.square_.size(); ++tap) {
    if (static_cast<size_t>(indices[tap]) >= source_.shifts_.size()) {
      throw Error(ErrorKind::Value, text("c_layer: a template holds the index ", indices[tap], "; expected 0 to 24"));
    }
    offsets[tap] = source_.square_[tap] + source_.shifts_[indices[tap]];
  }
}

Patches FieldSource::Reader::select(const Box& box, Range pixels, float* image, const Index* origins, float* patches, Index stride) {
  const FieldSource& s = source_;
  const Index taps = std::ssize(s.square_);
  const Index* const square = s.square_.data();
  for (Index pixel = pixels.begin; pixel < pixels.end && s.choice_ != Choice::Square;) {
    const Index line = pixel / box.columns.size();
    const Index sample = box.images.begin + line / box.rows.size();
    const Index row_start = (box.rows.begin + line % box.rows.size()) * s.width_;
    const RandomKey key = RandomKey(s.choice_ == Choice::Random ? *choice_ : 0)[sample];
    for (Index x = box.columns.begin + pixel % box.columns.size(); x < box.columns.end && pixel < pixels.end; ++x, ++pixel) {
      // A box may reach past the last column, where any field will do.
      const Index neuron = row_start + std::min(x, s.width_ - 1);
      Index chosen = pixel - pixels.begin;
      if (s.choice_ == Choice::Random) {
        const RandomKey own = key[neuron];
        const auto drawn = static_cast<Index>((own.bits() & 0xffffffff) * s.bank_size_ >> 32);
        chosen = own.uniform() < s.rate_ ? drawn : -1;
      } else if (s.choice_ == Choice::Assigned) {
        chosen = choice_[neuron];
        if (chosen < -1 || chosen >= s.bank_size_) {
          throw Error(ErrorKind::Value, text("c_layer: the assignment names template ", chosen, "; expected -1 to ", s.bank_size_ - 1));
        }
      } else {
        resolve(templates_ + (sample * s.height_ * s.width_ + neuron) * taps, offsets_ + chosen * taps);
      }
      fields_[pixel - pixels.begin] = chosen < 0 ? square : offsets_ + chosen * taps;
    }
  }
  const Index runs = std::ssize(s.runs_);
  return {.image = image, .origins = origins, .patches = patches, .stride = stride, .fields = fields_, .square = square, .runs = s.runs_.data(), .run_count = runs, .run_floats = taps / runs * s.channels_,
          .taps = taps, .channels = s.channels_, .pixels = pixels.size()};
}

}  // namespace hubel::cpu
