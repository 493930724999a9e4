#include "core/threads.h"

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "core/settings.h"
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

/// One thread's share of the tasks. Its owner takes from the front, and others from the back.
class alignas(64) Queue {
 public:
  void fill(Range tasks) {
    ends_.store(static_cast<std::uint64_t>(tasks.begin << 32 | tasks.end), std::memory_order_release);
  }

  /// Gives -1 if it is empty.
  Index take(bool from_front) {
    for (std::uint64_t ends = ends_.load(std::memory_order_acquire);;) {
      const auto front = static_cast<Index>(ends >> 32);
      const auto back = static_cast<Index>(ends & 0xffffffff);
      if (front == back) return -1;
      if (ends_.compare_exchange_weak(ends, from_front ? ends + (std::uint64_t{1} << 32) : ends - 1))
        return from_front ? front : back - 1;
    }
  }

 private:
  std::atomic<std::uint64_t> ends_{0};
};

/// Each thread starts on the same share of every job, which is where its cache holds the last job's
/// results, and then helps the others. The caller works too and waits only for claimed tasks, so a
/// worker that is asleep or descheduled delays nobody.
class Pool {
 public:
  bool try_run(Index count, void (*run)(const void*, Index), const void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    hire(get_num_threads() - 1);
    run_ = run;
    context_ = context;
    unfinished_.store(count, std::memory_order_relaxed);
    const int threads = active_ + 1;
    for (int thread = 0; thread < threads; ++thread) queues_[thread].fill(share(count, threads, thread));
    ++jobs_;
    if (sleepers_ > 0) wake();
    work(0);
    while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    }
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  void hire(int workers) {
    try {
      for (; started_ < workers; ++started_) std::thread([this, thread = started_ + 1] { serve(thread); }).detach();
    } catch (const std::system_error&) {
      workers = started_;  // The system allows no more threads; the results are the same with fewer.
    }
    if (active_ != workers) active_ = workers;
  }

  void wake() {
    const std::lock_guard lock(mutex_);
    has_work_.notify_all();
  }

  [[noreturn]] void serve(int thread) {
    const system::FlushDenormals flush;
    std::uint64_t seen = 0;
    const auto wanted = [&] { return jobs_ != seen && thread <= active_; };
    for (;;) {
      if (!spin_until(wanted)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        has_work_.wait(lock, wanted);
        --sleepers_;
      }
      seen = jobs_;
      work(thread);
    }
  }

  void work(int thread) {
    const int threads = active_ + 1;
    for (int turn = 0; turn < threads && unfinished_.load(std::memory_order_relaxed) > 0; ++turn) {
      Queue& queue = queues_[(thread + turn) % threads];
      for (Index task = 0; (task = queue.take(turn == 0)) >= 0; unfinished_.fetch_sub(1, std::memory_order_release)) {
        try {
          run_(context_, task);
        } catch (...) {
          const std::lock_guard lock(mutex_);
          failure_ = std::current_exception();
        }
      }
    }
  }

  std::array<Queue, most_threads> queues_;
  void (*run_)(const void*, Index) = nullptr;
  const void* context_ = nullptr;
  std::atomic<std::uint64_t> jobs_{0};
  std::atomic<Index> unfinished_{0};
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

std::vector<Range> tapered_parts(Index items, Index work, Index most_halvings) {
  const Index threads = std::clamp<Index>(std::min(items, work / least_work), 1, get_num_threads());
  const auto smallest_share = static_cast<std::uint64_t>(std::min(items, work / least_work) / threads);
  const Index halvings = threads == 1 ? 0 : std::min<Index>(std::bit_width(smallest_share) - 1, most_halvings);
  std::vector<Range> parts;
  for (Index thread = 0; thread < threads; ++thread) {
    Range rest = share(items, threads, thread);
    for (Index i = 0; i < halvings; ++i) {
      parts.push_back({rest.begin, rest.end - rest.size() / 2});
      rest.begin = parts.back().end;
    }
    parts.push_back(rest);
  }
  return parts;
}

void run_tasks(Index count, void (*run)(const void*, Index), const void* context) {
  const system::FlushDenormals flush;
  if (count > 1 && get_num_threads() > 1 && pool().try_run(count, run, context)) return;
  for (Index task = 0; task < count; ++task) run(context, task);
}

}  // namespace hubel
