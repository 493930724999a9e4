// Random tensors, with the CPU's values.

#include "cuda/kernels.h"
#include "cuda/launch.cuh"
#include "ops/creation.h"

namespace hubel::cuda {
namespace {

struct Draw {
  float* to;
  const std::uint64_t* key;
  Divisor<Index> per_sample;
  Noise kind;
  float dropped;

  __device__ void operator()(Index i) const {
    Index sample = i;
    const Index place = per_sample.take(sample);
    to[i] = noise_from(RandomKey(*key)[sample][place], kind, dropped);
  }
};

}  // namespace

KernelPointer prepare_random_key(const Job& job) {
  return simple_kernel([key = job.anchor->outputs[0], rows = job.anchor->ints[0]](Buffers buffers, void*) {
    const std::uint64_t bits = RandomKey::draw_for(rows).bits();
    cuda_memory().upload(buffers[key], &bits, sizeof bits);
  });
}

KernelPointer prepare_noise(const Job& job) {
  const Dims& dims = job.output().dims;
  const Index count = element_count(dims);
  const Index per_sample = dims.empty() ? 1 : count / dims[0];
  return simple_kernel([=, node = job.anchor](Buffers buffers, void*) {
    for_each(count, Draw{buffer(buffers, node->outputs[0]), buffer<std::uint64_t>(buffers, node->inputs[0]), per_sample,
                         static_cast<Noise>(node->ints[0]), static_cast<float>(node->reals[0])});
  });
}

}  // namespace hubel::cuda
