#include "train/average.h"

#include <algorithm>
#include <cmath>

#include "nn/access.h"

namespace hubel {

WeightAverage::WeightAverage(const nn::Module& network, double decay)
    : decay_(decay), queue_(backend_of(nn::device_for(network)).make_queue()) {
  const auto follow = [&](const std::string& path, const Tensor& x) {
    followed_.push_back(x);
    values_.emplace_back(path, snapshot(x));
  };
  for (const auto& [path, x] : network.named_parameters()) {
    if (x.requires_grad()) follow(path, x);
  }
  // A buffer with huge or infinite values is a mask or the like, and no statistic.
  const auto is_modest = [](float value) { return std::abs(value) < 1e15F; };
  for (const auto& [path, x] : network.named_buffers()) {
    if (x.dtype() == DType::Float32 && std::ranges::all_of(x.to_vector(), is_modest)) follow(path, x);
  }
}

void WeightAverage::update(Index steps) {
  const double decay = std::min(decay_, static_cast<double>(steps) / static_cast<double>(steps + 9));
  Commit commit;
  for (size_t i = 0; i < followed_.size(); ++i) {
    // As a descent along (value - average), which leaves the bits of a constant alone.
    commit.updates.push_back({.weight = static_cast<float*>(raw_mutable_data(values_[i].second)),
                              .gradient = static_cast<const float*>(raw_data(followed_[i])),
                              .count = type_of(followed_[i]).elements(),
                              .decay = -1,
                              .rate = static_cast<float>(decay - 1)});
  }
  queue_->run({}, &commit, nullptr);
  require(queue_->collect().applied, "Trainer", "the weights are too large to average");
}

void WeightAverage::load(const NamedTensors& values) {
  const auto fits = [](const auto& a, const auto& b) {
    return a.first == b.first && type_of(a.second) == type_of(b.second);
  };
  require(std::ranges::equal(values, values_, fits), "checkpoint", "its average is of other weights");
  for (size_t i = 0; i < values.size(); ++i) values_[i].second = snapshot(values[i].second, device_of(followed_[i]));
}

}  // namespace hubel
