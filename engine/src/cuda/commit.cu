#include <cstring>

#include "cuda/commit.h"
#include "cuda/launch.cuh"

namespace hubel::cuda {
namespace {

constexpr Index chunk = 8 * threads;

/// For a statistic, `update` copies `count` bytes from its gradient to its weight.
struct Entry {
  enum Kind : std::uint8_t { Parameter, FloatStatistic, OtherStatistic };
  Update update;
  Index first_block;
  Kind kind;
};

/// The entries follow it, and then each block's sums.
struct Header {
  const float *loss, *weight;
  double norm_limit;
};

struct Squares {
  double gradients = 0, statistics = 0;
  __device__ void merge(const Squares& other) {
    gradients += other.gradients;
    statistics += other.statistics;
  }
};

struct Verdict {
  Report report;
  float gradient_scale;
  bool halted;
};

struct Staged {
  Staged(const Buffer& table, Index entry_count, Index block_count, const Buffer& state)
      : header(table.data<Header>()),
        entries(reinterpret_cast<const Entry*>(table.data<Header>() + 1)),
        sums(reinterpret_cast<Squares*>(table.data() + sizeof(Header) + entry_count * sizeof(Entry))),
        count(entry_count),
        blocks(block_count),
        verdict(state.data<Verdict>()) {}

  __device__ const Entry& own_entry() const {
    Index low = 0;
    for (Index high = count; high - low > 1;) {
      const Index middle = (low + high) / 2;
      (entries[middle].first_block <= blockIdx.x ? low : high) = middle;
    }
    return entries[low];
  }

  /// Calls `visit` with this thread's places in the block's chunk of `length` elements.
  template <class Visit>
  __device__ static void for_own(const Entry& entry, Index length, const Visit& visit) {
    const Index first = (blockIdx.x - entry.first_block) * chunk + threadIdx.x;
    HUBEL_DEVICE_UNROLL for (Index i = 0; i < chunk; i += threads) {
      if (first + i < length) visit(first + i);
    }
  }

  const Header* header;
  const Entry* entries;
  Squares* sums;
  Index count, blocks;
  Verdict* verdict;
};

struct Measure : Staged {
  __device__ void operator()() const {
    const Entry& entry = own_entry();
    const Index floats = entry.kind == Entry::Parameter        ? entry.update.count
                         : entry.kind == Entry::FloatStatistic ? entry.update.count / 4
                                                               : 0;
    double total = 0;
    for_own(entry, floats, [&](Index i) {
      const double value = entry.update.gradient[i];
      total += value * value;
    });
    const Squares all = merge_block(entry.kind == Entry::Parameter ? Squares{total, 0} : Squares{0, total});
    if (threadIdx.x == 0) sums[blockIdx.x] = all;
  }
};

struct Judge : Staged {
  Fault* fault;

  __device__ void operator()() const {
    Squares own;
    for (Index block = threadIdx.x; block < blocks; block += threads) own.merge(sums[block]);
    const Squares all = merge_block(own);
    if (threadIdx.x != 0) return;
    const double norm = std::sqrt(all.gradients);
    const float loss = header->loss != nullptr ? *header->loss : 0;
    verdict->halted = verdict->halted || fault->kind != Fault::None || !may_commit(loss, norm, all.statistics);
    verdict->report = {{loss, header->weight != nullptr ? *header->weight : 0, !verdict->halted}, *fault};
    verdict->gradient_scale = static_cast<float>(clip_scale(norm, header->norm_limit));
    fault->kind = Fault::None;
  }
};

struct Apply : Staged {
  __device__ void operator()() const {
    if (verdict->halted) return;
    const Entry entry = own_entry();
    const Update& u = entry.update;
    const float scale = verdict->gradient_scale;
    for_own(entry, u.count, [&](Index i) {
      if (entry.kind != Entry::Parameter) {
        reinterpret_cast<char*>(u.weight)[i] = reinterpret_cast<const char*>(u.gradient)[i];
        return;
      }
      descend<Math>(
          u, scale, [&](const float* array) { return array[i]; }, [&](float* array, float value) { array[i] = value; });
    });
  }
};

}  // namespace

Committer::Committer() : verdict_(sizeof(Verdict), Device::Cuda) { resume(); }

void Committer::stage(const Commit& commit) {
  const Header header{commit.loss, commit.weight, commit.norm_limit};
  entries_ = std::ssize(commit.updates) + std::ssize(commit.statistics);
  blocks_ = 0;
  std::vector<std::byte> bytes(sizeof header + entries_ * sizeof(Entry));
  std::byte* next = static_cast<std::byte*>(std::memcpy(bytes.data(), &header, sizeof header)) + sizeof header;
  const auto add = [&](const Update& update, Entry::Kind kind) {
    const Entry entry{update, blocks_, kind};
    next = static_cast<std::byte*>(std::memcpy(next, &entry, sizeof entry)) + sizeof entry;
    blocks_ += ceil_div(update.count, chunk);
  };
  for (const Update& update : commit.updates) add(update, Entry::Parameter);
  for (const Commit::Statistic& s : commit.statistics) {
    add({static_cast<float*>(s.to), static_cast<const float*>(s.from), nullptr, nullptr, s.bytes},
        s.is_float ? Entry::FloatStatistic : Entry::OtherStatistic);
  }
  table_.reserve(std::ssize(bytes) + blocks_ * Index{sizeof(Squares)}, Device::Cuda);
  cuda_memory().upload(table_.data(), bytes.data(), std::ssize(bytes));
}

void Committer::judge() const {
  const Staged staged(table_, entries_, blocks_, verdict_);
  launch(Measure{staged}, blocks_, threads * sizeof(Squares));
  launch(Judge{staged, fault_record()}, 1, threads * sizeof(Squares));
}

void Committer::apply() const { launch(Apply{{table_, entries_, blocks_, verdict_}}, blocks_); }

void Committer::resume() const {
  check(cudaMemsetAsync(verdict_.data(), 0, sizeof(Verdict), stream()), "clearing memory");
}

}  // namespace hubel::cuda
