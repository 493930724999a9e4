#include "train/ranks.h"

#include "core/fail.h"
#include "core/tensor_impl.h"

namespace hubel {

Ranks::Ranks(Collective* collective)
    : collective_(collective),
      rank_(collective != nullptr ? collective->rank() : 0),
      size_(collective != nullptr ? collective->size() : 1) {
  require(rank_ >= 0 && rank_ < size_ && size_ <= 4096, "Collective", "expected one of at most 4096 ranks, got rank ",
          rank_, " of ", size_);
}

void Ranks::sum_votes() {
  if (size_ == 1) return;
  collective_->start_sum(votes_.data(), std::ssize(votes_));
  collective_->wait();
}

bool Ranks::any(bool holds) {
  votes_ = {holds ? 1.0F : 0.0F, 0};
  sum_votes();
  return votes_[0] > 0;
}

void Ranks::require_same(std::uint32_t number, const char* problem) {
  // Twelve bits from each rank add up exactly.
  const std::array own{static_cast<float>(number % 4096), static_cast<float>(number / 4096 % 4096)};
  votes_ = own;
  sum_votes();
  const auto count = static_cast<float>(size_);
  require(votes_[0] == own[0] * count && votes_[1] == own[1] * count, "Trainer", problem);
}

std::string Ranks::broadcast(std::string bytes, Index root) const {
  return size_ == 1 ? bytes : collective_->broadcast(std::move(bytes), static_cast<int>(root));
}

void Ranks::start_sum(const Tensor& values) const {
  if (size_ == 1) return;
  auto* const first = static_cast<float*>(raw_mutable_data(values));
  const Index count = type_of(values).elements();
  if (device_of(values) == Device::Cpu) return collective_->start_sum(first, count);
  cuda_memory().branch([&](void* stream) { collective_->queue_gpu_sum(first, count, stream); });
}

void Ranks::finish_sums(Device device) const {
  if (size_ > 1) device == Device::Cpu ? collective_->wait() : cuda_memory().join();
}

}  // namespace hubel
