// A host program's own stream of data, and its own collective: here, ranks are threads.

#include <condition_variable>
#include <mutex>
#include <thread>

#include "support.h"

namespace hubel::testing {
namespace {

/// Each rank leaves a message, and gets all of them.
class Meeting {
 public:
  static constexpr int ranks = 2;

  std::vector<std::string> exchange(int rank, std::string message) {
    std::unique_lock lock(mutex_);
    const int round = round_;
    arriving_[rank] = std::move(message);
    if (++arrived_ == ranks) {
      gathered_ = arriving_;
      arrived_ = 0;
      ++round_;
      changed_.notify_all();
    }
    changed_.wait(lock, [&] { return round_ != round; });
    return gathered_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> arriving_{ranks}, gathered_;
  int arrived_ = 0, round_ = 0;
};

/// It adds up only when it is waited for, and notes how many sums had been started by then.
class Threads final : public Collective {
 public:
  Threads(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}
  int rank() override { return rank_; }
  int size() override { return Meeting::ranks; }
  void start_sum(float* values, std::int64_t count) override { started_.emplace_back(values, count); }
  std::string broadcast(std::string bytes, int root) override { return meeting_.exchange(rank_, bytes)[root]; }

  void wait() override {
    most_at_once = std::max(most_at_once, started_.size());
    for (const auto& [values, count] : std::exchange(started_, {})) {
      std::vector<float> other(count);
      const size_t bytes = count * sizeof(float);
      meeting_.exchange(rank_, {reinterpret_cast<char*>(values), bytes})[1 - rank_].copy(
          reinterpret_cast<char*>(other.data()), bytes);
      for (std::int64_t i = 0; i < count; ++i) values[i] += other[i];
    }
  }

  size_t most_at_once = 0;

 private:
  Meeting& meeting_;
  int rank_;
  std::vector<std::pair<float*, std::int64_t>> started_;
};

class Rows final : public Stream {
 public:
  explicit Rows(Dataset all) : all_(std::move(all)) {}
  std::optional<std::int64_t> size() override { return all_.inputs.size(0).example(); }
  std::string identity() override { return "rows"; }

  void begin(const std::vector<std::int64_t>& samples, const std::vector<std::int64_t>& ends) override {
    batches_.clear();
    for (size_t i = ends.size(); i-- > 0;)
      batches_.emplace_back(samples.begin() + (i > 0 ? ends[i - 1] : 0), samples.begin() + ends[i]);
  }

  std::optional<Dataset> next() override {
    const Tensor rows = tensor(batches_.back(), {batches_.back().size()}).to(all_.inputs.device());
    batches_.pop_back();
    return Dataset{index_select(all_.inputs, 0, rows), index_select(all_.targets, 0, rows)};
  }

 private:
  Dataset all_;
  std::vector<std::vector<std::int64_t>> batches_;
};

Tensor trained(const Data& data, std::int64_t batch_size, std::int64_t accumulate, Collective* collective) {
  manual_seed(collective != nullptr ? collective->rank() : 0);
  nn::Sequential net(nn::Linear(300, 300), nn::Dropout(0.2), nn::Tanh(), nn::Linear(300, 300), nn::Tanh(),
                     nn::Linear(300, 2));
  // At a higher rate the training diverges, which magnifies rounding.
  optim::SGD optimizer(net.parameters(), 0.02, 0.9);
  TrainerOptions settings;
  settings.collective = collective;
  FitOptions options;
  options.epochs = 2;
  options.batch_size = batch_size;
  options.accumulate = accumulate;
  options.average = 0.5;
  options.validation = data;
  Trainer(net, optimizer, nn::MSELoss(), settings).fit(data, options);
  return net.find_tensor("0.weight");
}

using InParts = EverySet;

TEST_P(InParts, AStreamInAccumulatedBatchesEqualsTheLargerBatch) {
  const Dataset data{randn({23, 300}), randn({23, 2})};
  Rows rows(data);
  EXPECT_LT(relative_error(trained(rows, 4, 2, nullptr), trained(data, 8, 1, nullptr)), 1e-7);
}

HUBEL_ON_EVERY_BACK_END(InParts);

TEST(Ranks, GiveOneRanksWeightsAndSumInBuckets) {
  manual_seed(0);
  const Dataset data{randn({23, 300}), randn({23, 2})};
  Meeting meeting;
  Threads first(meeting, 0);
  Threads second(meeting, 1);
  Tensor of_second;
  std::thread other([&] {
    set_rng_private(true);
    of_second = trained(data, 7, 1, &second);
  });
  const Tensor of_first = trained(data, 7, 1, &first);
  other.join();
  EXPECT_EQ(of_first.to_vector(), of_second.to_vector());
  EXPECT_LT(relative_error(of_first, trained(data, 7, 1, nullptr)), 1e-7);
  // Two buckets of gradients at least, the loss and its weight.
  EXPECT_GE(first.most_at_once, 4U);
}

}  // namespace
}  // namespace hubel::testing
