#include "hubel/scores.h"

#include <numeric>
#include <span>

#include "core/copy.h"
#include "core/fail.h"
#include "core/tensor_impl.h"

namespace hubel {

void Scores::add(const Tensor& predicted, const Tensor& labels, Index classes, std::optional<Index> ignored) {
  require(predicted.dtype() == DType::Int64 && dims_of(predicted) == dims_of(labels), "Scores",
          "expected int64 predictions in the labels' shape ", dims_of(labels), ", got ", to_string(predicted.dtype()),
          " in shape ", dims_of(predicted));
  require(classes >= 1 && (correct.empty() || classes == std::ssize(correct)), "Scores",
          "expected the same positive number of classes each time, got ", classes);
  constexpr Index most_confused = 2048;
  for (Dims* counts : {&labelled, &found, &correct}) counts->resize(classes);
  confusion.resize(classes <= most_confused ? classes * classes : 0);
  const Tensor guesses = snapshot(predicted, Device::Cpu);
  const Tensor truths = snapshot(labels, Device::Cpu);
  with_type(labels.dtype(), [&]<class T>(T) {
    const auto* next = data_of<Index>(guesses);
    for (const T value : std::span(data_of<T>(truths), type_of(labels).elements())) {
      const Index guess = *next++;
      if (guess < 0 || guess >= classes) fail("Scores", "the prediction ", guess, " is none of ", classes, " classes");
      if (!(static_cast<double>(value) >= 0 && static_cast<double>(value) < static_cast<double>(classes))) continue;
      const auto label = static_cast<Index>(value);
      if (label == ignored) continue;
      ++labelled[label];
      ++found[guess];
      correct[label] += label == guess ? 1 : 0;
      if (!confusion.empty()) ++confusion[label * classes + guess];
    }
  });
}

void Scores::add(const Scores& other) {
  require(correct.empty() || other.correct.empty() || correct.size() == other.correct.size(), "Scores",
          "cannot add the counts of ", other.correct.size(), " classes to those of ", correct.size());
  for (const auto counts : {&Scores::labelled, &Scores::found, &Scores::correct, &Scores::confusion}) {
    Dims& total = this->*counts;
    const Dims& more = other.*counts;
    total.resize(std::max(total.size(), more.size()));
    std::transform(more.begin(), more.end(), total.begin(), total.begin(), std::plus());
  }
}

Evaluation Scores::evaluation(double loss) const {
  const auto total = [](const Dims& counts) { return std::accumulate(counts.begin(), counts.end(), 0.0); };
  if (total(labelled) == 0) return {loss, {}};
  double overlaps = 0;
  double present = 0;
  for (size_t c = 0; c < correct.size(); ++c) {
    const Index either = labelled[c] + found[c] - correct[c];
    if (either == 0) continue;
    overlaps += static_cast<double>(correct[c]) / static_cast<double>(either);
    ++present;
  }
  return {loss, total(correct) / total(labelled), overlaps / present,
          confusion.empty() ? Tensor() : tensor(confusion, {correct.size(), correct.size()})};
}

}  // namespace hubel
