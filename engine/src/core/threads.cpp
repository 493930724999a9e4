#include "core/threads.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "core/system.h"
#include "hubel/runtime.h"

namespace hubel {
namespace {

using Clock = std::chrono::steady_clock;
constexpr Index least_work = 16 << 10;

/// Spins until `ready()`, or gives up after about the time between two steps of a training loop.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto deadline = Clock::now() + std::chrono::microseconds(500);
  do {
    for (int spin = 0; spin < 128; ++spin) {
      if (ready()) return true;
      system::pause_briefly();
    }
    std::this_thread::yield();
  } while (Clock::now() < deadline);
  return false;
}

/// Workers claim tasks one by one. The caller works too and waits only for claimed tasks, so a
/// worker that is asleep or descheduled delays nobody.
class Pool {
 public:
  bool try_run(Index count, void (*run)(const void*, Index), const void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    hire(get_num_threads() - 1);
    run_ = run;
    context_ = context;
    count_ = count;
    unfinished_.store(count, std::memory_order_relaxed);
    unclaimed_ = count;
    if (sleepers_ > 0) wake();
    work();
    while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    }
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  void hire(int workers) {
    active_ = workers;
    try {
      for (; started_ < workers; ++started_) std::thread([this, id = started_] { serve(id); }).detach();
    } catch (const std::system_error&) {
      active_ = started_;  // The system allows no more threads; the results are the same with fewer.
    }
  }

  void wake() {
    const std::lock_guard lock(mutex_);
    has_work_.notify_all();
  }

  [[noreturn]] void serve(int id) {
    const system::FlushDenormals flush;
    const auto wanted = [&] { return unclaimed_ > 0 && id < active_; };
    for (;;) {
      if (!spin_until(wanted)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        // Spin again after any call, even one that was over before this worker woke.
        if (!wanted()) {
          do has_work_.wait(lock);
          while (id >= active_);
        }
        --sleepers_;
      }
      work();
    }
  }

  void work() {
    for (Index left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      try {
        run_(context_, count_ - left);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        failure_ = std::current_exception();
      }
      unfinished_.fetch_sub(1, std::memory_order_release);
      left = unclaimed_;
    }
  }

  void (*run_)(const void*, Index) = nullptr;
  const void* context_ = nullptr;
  Index count_ = 0;
  std::atomic<Index> unclaimed_{0}, unfinished_{0};
  std::atomic<int> active_{0}, sleepers_{0};
  std::atomic<bool> busy_{false};
  int started_ = 0;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable has_work_;
};

/// Lives as long as the process. A forked child has none of its threads, so it starts afresh.
Pool& pool() {
  alignas(Pool) static std::byte home[sizeof(Pool)];
  static Pool* const instance = [] {
    system::on_fork(nullptr, nullptr, [] { new (home) Pool; });
    return new (home) Pool;
  }();
  return *instance;
}

}  // namespace

Index part_count(Index items, Index work) {
  constexpr Index parts_per_thread = 4;
  const Index threads = get_num_threads();
  const Index parts = std::min({items, work / least_work, threads == 1 ? 1 : threads * parts_per_thread});
  return parts > threads ? parts - parts % threads : std::max<Index>(parts, 1);
}

std::vector<Range> tapered_parts(Index items, Index work) {
  const Index threads = get_num_threads();
  const Index most_parts = threads == 1 ? 1 : std::clamp<Index>(work / least_work, 1, 64 * threads);
  const Index least = ceil_div(items, most_parts);
  std::vector<Range> parts;
  for (Index begin = 0; begin < items; begin = parts.back().end) {
    parts.push_back({begin, std::min(items, begin + std::max(least, (items - begin) / (2 * threads)))});
  }
  return parts;
}

void run_tasks(Index count, void (*run)(const void*, Index), const void* context) {
  const system::FlushDenormals flush;
  if (count > 1 && get_num_threads() > 1 && pool().try_run(count, run, context)) return;
  for (Index task = 0; task < count; ++task) run(context, task);
}

}  // namespace hubel
