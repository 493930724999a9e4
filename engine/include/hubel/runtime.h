#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hubel/error.h"

namespace hubel {

HUBEL_API const char* version();

/// Threads per operation, from 1 to 1024. The default is HUBEL_NUM_THREADS, or else the smaller of
/// the process's CPU affinity and its container's quota.
HUBEL_API void set_num_threads(int count);
HUBEL_API int get_num_threads();

/// Every random number is a function of a seed and of how many draws came before it.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t draws = 0;
};
HUBEL_API void manual_seed(std::uint64_t seed);
HUBEL_API RandomState get_rng_state();
HUBEL_API void set_rng_state(RandomState state);

/// The kernel builds that this CPU can run, fastest first: "avx512", "avx2", "baseline".
HUBEL_API std::vector<std::string> instruction_sets();
/// The default is HUBEL_INSTRUCTION_SET, or else the fastest.
HUBEL_API void set_instruction_set(const std::string& name);
HUBEL_API std::string get_instruction_set();

/// How 3x3 convolutions run: "auto" picks by shape, "direct" never uses Winograd's algorithm, and
/// "winograd" uses it wherever it applies.
HUBEL_API void set_conv_algorithm(const std::string& name);
HUBEL_API std::string get_conv_algorithm();

/// Throws unless this build can compute on the named device. Only "cpu" exists.
HUBEL_API void require_device(const std::string& name);

}  // namespace hubel
