#pragma once

// CUDA's language for kernels, on the host.

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "cuda_runtime_api.h"

// NOLINTBEGIN(bugprone-reserved-identifier,performance-enum-size)
#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(threads, blocks)

struct dim3 {
  constexpr dim3(unsigned count = 1) noexcept : x(count) {}
  unsigned x;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline dim3 threadIdx, blockIdx, gridDim;

namespace hubel::shim {

/// Runs `body` once for each thread, each on a fiber of its own.
void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& body);
void block_barrier();
/// Publishes up to 6 floats of this lane, and gives those of all 32 lanes, once they have published.
using Published = float[6];
const Published* exchange(std::initializer_list<float> values);
cudaError_t enqueue_kernel(std::function<void()> kernel);

}  // namespace hubel::shim

inline void __syncthreads() { hubel::shim::block_barrier(); }
inline float __shfl_xor_sync(unsigned /*mask*/, float value, int bits) {
  return hubel::shim::exchange({value})[threadIdx.x % 32 ^ bits][0];
}
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline int atomicCAS(int* address, int expected, int value) {
  const int old = *address;
  if (old == expected) *address = value;
  return old;
}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
// NOLINTEND(bugprone-reserved-identifier,performance-enum-size)

template <class Body>
inline size_t most_shared_bytes = 48 << 10;

template <class Body>
cudaError_t cudaFuncSetAttribute(void (* /*kernel*/)(Body), cudaFuncAttribute /*name*/, int bytes) {
  // Turing has no more.
  if (bytes > 64 << 10) return cudaErrorInvalidValue;
  most_shared_bytes<Body> = bytes;
  return cudaSuccess;
}

template <class Body>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (* /*kernel*/)(Body), const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 4096);
  if (config->gridDim.x == 0 || config->dynamicSmemBytes > most_shared_bytes<Body>) return cudaErrorInvalidValue;
  return hubel::shim::enqueue_kernel([shape = *config, body] {
    hubel::shim::run_grid(shape.gridDim.x, shape.blockDim.x, shape.dynamicSmemBytes, std::cref(body));
  });
}
