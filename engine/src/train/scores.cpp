#include "train/scores.h"

#include <numeric>
#include <span>

#include "core/copy.h"
#include "core/tensor_impl.h"

namespace hubel {

void Scores::add(const Tensor& predicted, const Tensor& labels, Index classes, std::optional<Index> ignored) {
  constexpr Index most_confused = 2048;
  for (Dims* counts : {&labelled_, &predicted_, &correct_}) counts->resize(classes);
  confusion_.resize(classes <= most_confused ? classes * classes : 0);
  with_type(labels.dtype(), [&]<class T>(T) {
    const auto* guess = data_of<Index>(predicted);
    for (const T value : std::span(data_of<T>(labels), type_of(labels).elements())) {
      const Index found = *guess++;
      if (!(static_cast<double>(value) >= 0 && static_cast<double>(value) < static_cast<double>(classes))) continue;
      const auto label = static_cast<Index>(value);
      if (label == ignored) continue;
      ++labelled_[label];
      ++predicted_[found];
      correct_[label] += label == found ? 1 : 0;
      if (!confusion_.empty()) ++confusion_[label * classes + found];
    }
  });
}

void Scores::report(Evaluation& evaluation) const {
  const auto total = [](const Dims& counts) { return std::accumulate(counts.begin(), counts.end(), 0.0); };
  if (total(labelled_) == 0) return;
  evaluation.accuracy = total(correct_) / total(labelled_);
  double overlaps = 0;
  double present = 0;
  for (size_t c = 0; c < correct_.size(); ++c) {
    const Index either = labelled_[c] + predicted_[c] - correct_[c];
    if (either == 0) continue;
    overlaps += static_cast<double>(correct_[c]) / static_cast<double>(either);
    ++present;
  }
  evaluation.mean_iou = overlaps / present;
  if (!confusion_.empty()) evaluation.confusion = tensor(confusion_, {correct_.size(), correct_.size()});
}

}  // namespace hubel
