// Random tensors. Each value depends on the key, its sample and its place in that sample.

#include "core/random.h"
#include "cpu/kernel.h"
#include "ops/creation.h"

namespace hubel::cpu {

KernelPointer prepare_random_key(const Job& job) {
  return simple_kernel([key = job.anchor->outputs[0], rows = job.anchor->ints[0]](Buffers buffers, void*) {
    *buffer<std::uint64_t>(buffers, key) = RandomKey::draw_for(rows).bits();
  });
}

KernelPointer prepare_noise(const Job& job) {
  const Dims& dims = job.graph->dims(job.anchor->outputs[0]);
  const Index count = element_count(dims);
  const Index per_sample = dims.empty() ? 1 : count / dims[0];
  return simple_kernel([=, node = job.anchor](Buffers buffers, void*) {
    const RandomKey key(*buffer<std::uint64_t>(buffers, node->inputs[0]));
    float* const out = buffer(buffers, node->outputs[0]);
    const auto fill = [&](const auto& draw) {
      parallel_ranges(count, 4 * count, [&](Range range) {
        for (Index sample = range.begin / per_sample; sample * per_sample < range.end; ++sample) {
          const RandomKey own = key[sample];
          const Range within = range.moved(-sample * per_sample);
          float* const values = out + sample * per_sample;
          for (Index i = std::max<Index>(within.begin, 0); i < std::min(within.end, per_sample); ++i)
            values[i] = draw(own[i]);
        }
      });
    };
    const auto dropped = static_cast<float>(node->reals[0]);
    switch (static_cast<Noise>(node->ints[0])) {
      case Noise::Uniform: return fill([](RandomKey k) { return noise_from(k, Noise::Uniform, 0); });
      case Noise::Normal: return fill([](RandomKey k) { return noise_from(k, Noise::Normal, 0); });
      case Noise::Keep: return fill([dropped](RandomKey k) { return noise_from(k, Noise::Keep, dropped); });
    }
  });
}

}  // namespace hubel::cpu
