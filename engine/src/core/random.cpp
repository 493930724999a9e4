#include "core/random.h"

#include <atomic>
#include <random>

#include "hubel/runtime.h"

namespace hubel {
namespace {

struct Generator {
  std::atomic<std::uint64_t> seed{std::random_device()()};
  std::atomic<std::uint64_t> draws{0};
};

thread_local bool is_private = false;
thread_local std::int64_t first_sample = 0, part_samples = 1;

Generator& generator() {
  static Generator shared;
  if (!is_private) return shared;
  thread_local Generator own;
  return own;
}

}  // namespace

RandomKey RandomKey::draw() { return RandomKey(generator().seed)[0][generator().draws++]; }

RandomKey RandomKey::draw_for(std::int64_t rows) {
  return draw().from(rows % part_samples == 0 ? rows / part_samples * first_sample : 0);
}

PartOfBatch::PartOfBatch(std::int64_t first, std::int64_t samples) {
  first_sample = first;
  part_samples = samples;
}

PartOfBatch::~PartOfBatch() { first_sample = 0; }

void set_rng_private(bool own) { is_private = own; }
void manual_seed(std::uint64_t seed) { set_rng_state({seed, 0}); }
RandomState get_rng_state() { return {generator().seed, generator().draws}; }

void set_rng_state(RandomState state) {
  generator().seed = state.seed;
  generator().draws = state.draws;
}

}  // namespace hubel
