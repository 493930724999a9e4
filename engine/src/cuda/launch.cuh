#pragma once

// How every kernel is launched, and the small tools that they share. A kernel is an object with a
// call operator, run by a line of blocks of 256 threads.

#include <cuda_runtime.h>

#include "core/fail.h"
#include "cuda/context.h"
#include "cuda/divisor.h"

#ifdef __CUDACC__
#define HUBEL_DEVICE_UNROLL _Pragma("unroll")
#define HUBEL_DEVICE_ROLL _Pragma("unroll 1")
#else
#define HUBEL_DEVICE_UNROLL
#define HUBEL_DEVICE_ROLL
#endif

namespace hubel::cuda {

template <class Body, int least_blocks>
__global__ void __launch_bounds__(threads, least_blocks) run_kernel(const __grid_constant__ Body body) {
  body();
}

/// `least_blocks` must fit a multiprocessor together, which limits the registers.
template <int least_blocks = 2, class Body>
void launch(const Body& body, Index blocks, Index shared_bytes = 0) {
  require(blocks <= INT32_MAX, "cuda", "a tensor is too large for one launch; use a smaller batch");
  if (shared_bytes > 48 << 10) {
    check(cudaFuncSetAttribute(run_kernel<Body, least_blocks>, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10),
          "asking for shared memory");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream();
  check(cudaLaunchKernelEx(&config, run_kernel<Body, least_blocks>, body), "launching a kernel");
}

template <class Visit>
struct Each {
  Visit visit;
  Index count;
  __device__ void operator()() const {
    for (Index i = Index{blockIdx.x} * threads + threadIdx.x; i < count; i += Index{gridDim.x} * threads) visit(i);
  }
};

/// Runs `visit(i)` on the GPU for each i in [0, count).
template <class Visit>
void for_each(Index count, const Visit& visit) {
  launch(Each<Visit>{visit, count}, std::min<Index>(ceil_div(count, threads), 1 << 16));
}

extern __shared__ float4 shared_memory[];

template <class T>
__device__ T* shared() {
  return reinterpret_cast<T*>(shared_memory);
}

/// Neighbouring floats that move as one.
template <int width>
struct alignas(4 * width) Pack {
  float lanes[width];

  __device__ static Pack filled(float value) {
    Pack pack;
    HUBEL_DEVICE_UNROLL for (int i = 0; i < width; ++i) pack[i] = value;
    return pack;
  }
  __device__ static Pack load(const float* address) { return *reinterpret_cast<const Pack*>(address); }
  __device__ void store(float* address) const { *reinterpret_cast<Pack*>(address) = *this; }
  __device__ float& operator[](int lane) { return lanes[lane]; }
  __device__ const float& operator[](int lane) const { return lanes[lane]; }
};

/// Merges the values of `lanes` threads that lie `stride` apart, in a fixed order, and gives lane 0 the
/// result. All threads of the block must call it; it uses a T for each at `scratch`.
template <class T>
__device__ T merge_lanes(T value, T* scratch, int lane, int lanes, int stride) {
  if (lanes == 1) return value;
  __syncthreads();
  scratch[threadIdx.x] = value;
  for (int step = 1 << (31 - __clz(lanes - 1)); step > 0; step /= 2) {
    __syncthreads();
    if (lane < step && lane + step < lanes) {
      value.merge(scratch[threadIdx.x + step * stride]);
      scratch[threadIdx.x] = value;
    }
  }
  return value;
}

template <class T>
__device__ T merge_block(T value) {
  return merge_lanes(value, shared<T>(), static_cast<int>(threadIdx.x), threads, 1);
}

template <class T, int count>
struct Sums {
  T values[count] = {};
  __device__ void merge(const Sums& other) {
    HUBEL_DEVICE_UNROLL for (int i = 0; i < count; ++i) values[i] += other.values[i];
  }
};

__device__ inline void report(Fault* record, const Fault& fault) {
  if (atomicCAS(&record->kind, Fault::None, fault.kind) == Fault::None) *record = fault;
}

/// The elementary functions of ops/formulas.h.
struct Math {
  HUBEL_SHARED static bool is_nan(float x) { return std::isnan(x); }
  HUBEL_SHARED static float abs(float x) { return fabsf(x); }
  HUBEL_SHARED static float sqrt(float x) { return sqrtf(x); }
  HUBEL_SHARED static float exp(float x) { return expf(x); }
  HUBEL_SHARED static float exp2(float x) { return exp2f(x); }
  HUBEL_SHARED static float log(float x) { return logf(x); }
  HUBEL_SHARED static float log1p(float x) { return log1pf(x); }
  HUBEL_SHARED static float tanh(float x) { return tanhf(x); }
  HUBEL_SHARED static float normal_cdf(float x) { return 0.5F * erfcf(x * -0.7071067812F); }
};

}  // namespace hubel::cuda
