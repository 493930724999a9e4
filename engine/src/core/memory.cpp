#include "core/memory.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "core/fail.h"
#include "core/system.h"

namespace hubel {
namespace {

constexpr Index smallest_mapped = 64 << 10;
constexpr Index not_owned = -1;

bool is_mapped(Index bytes) { return !separate_buffers && bytes >= smallest_mapped; }

/// Rounds up by at most an eighth, so that near sizes share blocks.
Index block_size(Index bytes) {
  constexpr auto huge = static_cast<Index>(system::huge_page_bytes);
  const auto eighth = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8);
  return round_up(bytes + cache_line, bytes >= huge ? std::clamp(eighth, huge, 8 * huge) : std::max(eighth, huge / 32));
}

/// Freed blocks, oldest first. Together with the live ones they stay near the live ones' peak.
class BlockCache {
 public:
  static BlockCache& instance() {
    // Never destroyed: threads may free tensors while the process exits.
    static BlockCache* const cache = [] {
      const auto unlock = [] { mutex_.unlock(); };
      system::on_fork([] { mutex_.lock(); }, unlock, unlock);
      return new BlockCache;
    }();
    return *cache;
  }

  void* take(Index size) {
    const std::lock_guard lock(mutex_);
    void* address = nullptr;
    const auto fits = [&](const Block& block) { return block.size == size; };
    // What this thread gave back is still in its core's caches, and another's would have to be fetched from theirs.
    auto match = std::find_if(idle_.rbegin(), idle_.rend(), [&, self = std::this_thread::get_id()](const Block& block) {
      return fits(block) && block.last_user == self;
    });
    if (match == idle_.rend()) match = std::find_if(idle_.rbegin(), idle_.rend(), fits);
    if (match != idle_.rend()) {
      address = match->address;
      idle_bytes_ -= size;
      idle_.erase(std::next(match).base());
    } else {
      const Index peak = std::max(peak_bytes_, live_bytes_ + size);
      shrink_to(peak + peak / 4 - live_bytes_ - size);
      address = system::map_pages(size);
      if (address == nullptr) {
        shrink_to(0);
        address = system::map_pages(size);
      }
      if (address == nullptr) return nullptr;
    }
    live_bytes_ += size;
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    return address;
  }

  void give_back(void* address, Index size) {
    const std::lock_guard lock(mutex_);
    live_bytes_ -= size;
    idle_bytes_ += size;
    idle_.push_back({address, size, std::this_thread::get_id()});
    shrink_to(most_idle_bytes);
  }

 private:
  struct Block {
    void* address;
    Index size;
    std::thread::id last_user;
  };
  static constexpr Index most_idle_bytes = Index{2} << 30;
  static constexpr size_t most_idle_blocks = 1024;

  BlockCache() { idle_.reserve(most_idle_blocks + 1); }

  void shrink_to(Index bytes) {
    while (idle_bytes_ > bytes || idle_.size() > most_idle_blocks) {
      system::unmap_pages(idle_.front().address, idle_.front().size);
      idle_bytes_ -= idle_.front().size;
      idle_.erase(idle_.begin());
    }
  }

  static inline std::mutex mutex_;
  std::vector<Block> idle_;
  Index idle_bytes_ = 0, live_bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace

Buffer::Buffer(Index bytes, Device device)
    : data_(device == Device::Cuda ? cuda_memory().allocate(bytes)
            : is_mapped(bytes)     ? BlockCache::instance().take(block_size(bytes))
                                   : std::aligned_alloc(cache_line, round_up(bytes, cache_line) + cache_line)),
      bytes_(bytes),
      device_(device) {
  if (data_ == nullptr) fail<ErrorKind::Memory>("out of memory", "cannot allocate ", bytes >> 20, " MiB");
}

Buffer Buffer::borrow(const void* data) {
  Buffer borrowed;
  borrowed.data_ = const_cast<void*>(data);
  borrowed.bytes_ = not_owned;
  return borrowed;
}

Buffer::~Buffer() {
  if (bytes_ == not_owned) return;
  if (device_ == Device::Cuda) {
    cuda_memory().release(data_);
  } else if (is_mapped(bytes_)) {
    BlockCache::instance().give_back(data_, block_size(bytes_));
  } else {
    std::free(data_);
  }
}

void Buffer::reserve(Index bytes, Device device) {
  if (data_ != nullptr && bytes <= bytes_ && device == device_) return;
  *this = Buffer();  // Free first, so that the two never coexist.
  *this = Buffer(bytes, device);
}

struct Scratch::Stack {
  Buffer block;
  std::vector<Buffer> overflow;
  Index top = 0, wanted = 0;
};

Scratch::Scratch() {
  thread_local Stack stack;
  stack_ = &stack;
  mark_ = stack.top;
}

Scratch::~Scratch() {
  stack_->top = mark_;
  if (mark_ == 0) stack_->overflow.clear();
}

void* Scratch::take_bytes(Index bytes) {
  // Rare, giant requests are served apart, so that no thread keeps that much for good.
  constexpr Index least = system::huge_page_bytes;
  constexpr Index most = 32 << 20;
  Stack& stack = *stack_;
  const Index start = stack.top;
  if (start == 0 && !separate_buffers) stack.block.reserve(std::max(stack.wanted, least));
  stack.top += round_up(bytes, cache_line) + cache_line;
  if (stack.top <= stack.block.bytes()) return stack.block.data() + start;
  stack.wanted = std::max(stack.wanted, std::min(stack.top, most));
  return stack.overflow.emplace_back(bytes).data();
}

}  // namespace hubel
