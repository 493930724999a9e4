// Runs plans on the GPU: the first time kernel by kernel, and from then on as one graph.

#include <algorithm>
#include <array>
#include <deque>
#include <list>
#include <memory>
#include <tuple>

#include "cuda/commit.h"
#include "cuda/kernels.h"
#include "cuda/recording.h"

namespace hubel::cuda {
namespace {

/// The commits' results, on their way to the host.
class Reports {
 public:
  static constexpr size_t most = 3;

  void request() {
    const size_t slot = requested_++ % most;
    check(cudaMemcpyAsync(memory_.data<Report>() + slot, committer.report(), sizeof(Report), cudaMemcpyDeviceToHost,
                          stream()),
          "copying from the GPU");
    arrived_[slot].record();
  }

  Outcome collect() {
    const size_t slot = collected_++ % most;
    const Session session;
    arrived_[slot].wait();
    const Report report = memory_.data<Report>()[slot];
    if (!report.outcome.applied) {
      collected_ = requested_;
      committer.resume();
    }
    if (report.fault.kind != Fault::None) throw_fault(report.fault);
    return report.outcome;
  }

  Committer committer;

 private:
  Pinned memory_{most * sizeof(Report)};
  std::array<Event, most> arrived_;
  size_t requested_ = 0, collected_ = 0;
};

class CudaQueue final : public Queue {
 public:
  void run(const Work& work, const Commit* commit, std::vector<double>* milliseconds) override {
    const Session session;
    if (commit != nullptr && !reports_) reports_ = std::make_unique<Reports>();
    if (commit != nullptr) reports_->committer.stage(*commit);
    if (milliseconds != nullptr) {
      run_timed(work, commit != nullptr, *milliseconds);
    } else {
      start(work, commit != nullptr);
    }
    if (commit != nullptr) return reports_->request();
    if (std::ranges::any_of(work.tasks, [](const Task& task) { return task.kernel->checks_values; })) check_faults();
  }

  Outcome collect() override { return reports_->collect(); }
  size_t lead() const override { return Reports::most - 1; }

 private:
  /// A plan, and the first and the number of its tasks that run together.
  using Stretch = std::tuple<std::uint64_t, const Task*, size_t>;
  /// A stretch's last run. A graph holds its addresses, and is worth recording once those repeat.
  struct Known {
    Stretch stretch;
    std::vector<const void*> addresses = {};
    std::unique_ptr<Recording> recording = {};
  };

  static void run_task(const Work& work, const Task& task) {
    task.kernel->run(work.buffers.data(), work.arena + task.workspace_offset);
  }

  void start(const Work& work, bool commits) {
    const auto last = [&] {
      if (!commits) return;
      reports_->committer.judge();
      reports_->committer.apply();
    };
    for (const Task& task : work.tasks) {
      if (draws_on_host(task)) run_task(work, task);
    }
    if (Known* const known = repeated(work, commits)) {
      if (known->recording == nullptr) known->recording = std::make_unique<Recording>(work, last);
      return known->recording->replay();
    }
    for (const Task& task : work.tasks) {
      if (!draws_on_host(task)) run_task(work, task);
    }
    last();
  }

  Known* repeated(const Work& work, bool commits) {
    if (work.tasks.empty()) return nullptr;
    const Stretch stretch{work.plan, work.tasks.data(), work.tasks.size()};
    const auto found = std::ranges::find(known_, stretch, &Known::stretch);
    if (found == known_.end()) {
      known_.push_front({stretch});
      if (known_.size() > most_recordings) known_.pop_back();
    } else {
      known_.splice(known_.begin(), known_, found);
    }
    addresses_.assign(work.buffers.begin(), work.buffers.end());
    addresses_.push_back(work.arena);
    addresses_.push_back(commits ? reports_->committer.table() : nullptr);
    Known& known = known_.front();
    if (known.addresses == addresses_) return &known;
    known = {stretch, addresses_};
    return nullptr;
  }

  void run_timed(const Work& work, bool commits, std::vector<double>& milliseconds) {
    std::deque<Event> marks;
    const auto mark = [&] { marks.emplace_back(true).record(); };
    mark();
    for (const Task& task : work.tasks) {
      run_task(work, task);
      mark();
    }
    if (commits) {
      reports_->committer.judge();
      mark();
      reports_->committer.apply();
      mark();
    }
    marks.back().wait();
    for (size_t i = 1; i < marks.size(); ++i) milliseconds.push_back(marks[i].milliseconds_since(marks[i - 1]));
  }

  static constexpr size_t most_recordings = 32;
  std::unique_ptr<Reports> reports_;
  std::list<Known> known_;
  std::vector<const void*> addresses_;
};

}  // namespace

std::unique_ptr<Queue> make_queue() { return std::make_unique<CudaQueue>(); }

}  // namespace hubel::cuda
