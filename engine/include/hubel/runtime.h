#pragma once

#include <cstdint>
#include <string>
#include <string_view>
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
/// Gives this thread a state of its own, so that runs on several threads each repeat; or the shared one again.
HUBEL_API void set_rng_private(bool own);

/// The kernel builds that this CPU can run, fastest first: "avx512", "avx2", "baseline".
HUBEL_API std::vector<std::string> instruction_sets();
/// The default is HUBEL_INSTRUCTION_SET, or else the fastest.
HUBEL_API void set_instruction_set(const std::string& name);
HUBEL_API std::string get_instruction_set();

/// How convolutions run: "auto" picks by shape, "direct" never uses Winograd's algorithm, and
/// "winograd" uses it wherever it applies.
HUBEL_API void set_conv_algorithm(const std::string& name);
HUBEL_API std::string get_conv_algorithm();

/// Throws unless "cpu", "cuda" or "cuda:N" can be used, with the cause and the remedy. A process uses
/// one GPU: the first one that it names.
HUBEL_API void require_device(const std::string& name);
/// Makes a plain "cuda" open this GPU, counted round those that there are. The default is 0.
HUBEL_API void prefer_gpu(int number);
/// Where this thread makes new layers, and the tensors of `zeros`, `rand` and the like. It starts as
/// "cpu". Inside a module's `forward`, it is that module's device.
HUBEL_API void set_default_device(const std::string& name);
HUBEL_API std::string get_default_device();
/// Lines about the GPU and its libraries. Throws as `require_device` does.
HUBEL_API std::string cuda_info();
/// Waits for the GPU. Reading a value does that too, so only timings need this.
HUBEL_API void synchronize();

/// For language bindings: replaces a file in one step, as `Model::save` does.
HUBEL_API void write_file(const std::string& path, std::string_view bytes);

/// Whether convolutions on a GPU may round their factors to TF32, as in PyTorch. The default is yes.
HUBEL_API void set_allow_tf32(bool allowed);
HUBEL_API bool get_allow_tf32();
/// Whether a GPU uses cuDNN and cuBLAS: "auto" where they are installed, "off", or "required".
HUBEL_API void set_cuda_libraries(const std::string& choice);
HUBEL_API std::string get_cuda_libraries();

}  // namespace hubel
