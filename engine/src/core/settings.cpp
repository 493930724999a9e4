#include "core/settings.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <utility>

#include "core/fail.h"
#include "core/system.h"
#include "hubel/runtime.h"

namespace hubel {
namespace {

constexpr std::array<const char*, 3> set_names{"avx512", "avx2", "baseline"};
constexpr std::array<const char*, 3> algorithm_names{"auto", "direct", "winograd"};

constexpr std::array<const char*, 3> library_choices{"auto", "off", "required"};

std::string_view environment(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count = [] {
    const std::string given(environment("HUBEL_NUM_THREADS"));
    if (given.empty()) return std::min(system::usable_cpus(), most_threads);
    int parsed = 0;
    const char* const end = given.data() + given.size();
    require(std::from_chars(given.data(), end, parsed).ptr == end && parsed >= 1 && parsed <= most_threads,
            "HUBEL_NUM_THREADS", "expected a number from 1 to ", most_threads, ", got '", given, "'");
    return parsed;
  }();
  return count;
}

InstructionSet runnable_set(std::string_view where, std::string_view name) {
  const std::vector<std::string> runnable = instruction_sets();
  require(std::ranges::find(runnable, name) != runnable.end(), where, "this CPU runs ", join(runnable), ", not '", name,
          "'");
  return static_cast<InstructionSet>(std::ranges::find(set_names, name) - set_names.begin());
}

std::atomic<InstructionSet>& chosen_set() {
  static std::atomic<InstructionSet> set = [] {
    const std::string given(environment("HUBEL_INSTRUCTION_SET"));
    return runnable_set("HUBEL_INSTRUCTION_SET", given.empty() ? instruction_sets().front() : given);
  }();
  return set;
}

std::atomic<ConvAlgorithm> chosen_algorithm{ConvAlgorithm::Auto};
std::atomic<CudaLibraries> chosen_libraries{CudaLibraries::Auto};
thread_local bool works_alone = false;
std::atomic<bool> tf32_allowed{true};

std::ptrdiff_t position(const char* where, const std::array<const char*, 3>& names, const std::string& name) {
  const auto index = std::ranges::find(names, name) - names.begin();
  require(index < std::ssize(names), where, "expected ", names[0], ", ", names[1], " or ", names[2], ", got '", name,
          "'");
  return index;
}

}  // namespace

const char* version() { return HUBEL_VERSION; }

void set_num_threads(int count) {
  require(count >= 1 && count <= most_threads, "set_num_threads", "expected 1 to ", most_threads, ", got ", count);
  thread_count() = count;
}

int get_num_threads() { return works_alone ? 1 : thread_count().load(); }

OneThread::OneThread(bool alone) : previous_(std::exchange(works_alone, works_alone || alone)) {}
OneThread::~OneThread() { works_alone = previous_; }

std::vector<std::string> instruction_sets() {
  const int best = system::has_avx512() ? 0 : system::has_avx2() ? 1 : 2;
  return {set_names.begin() + best, set_names.end()};
}

void set_instruction_set(const std::string& name) { chosen_set() = runnable_set("set_instruction_set", name); }
std::string get_instruction_set() { return set_names[static_cast<size_t>(instruction_set())]; }
InstructionSet instruction_set() { return chosen_set(); }

void set_conv_algorithm(const std::string& name) {
  chosen_algorithm = static_cast<ConvAlgorithm>(position("set_conv_algorithm", algorithm_names, name));
}

std::string get_conv_algorithm() { return algorithm_names[static_cast<size_t>(conv_algorithm())]; }
ConvAlgorithm conv_algorithm() { return chosen_algorithm; }

void set_allow_tf32(bool allowed) { tf32_allowed = allowed; }
bool get_allow_tf32() { return tf32_allowed; }

void set_cuda_libraries(const std::string& choice) {
  chosen_libraries = static_cast<CudaLibraries>(position("set_cuda_libraries", library_choices, choice));
}

std::string get_cuda_libraries() { return library_choices[static_cast<size_t>(cuda_libraries())]; }
CudaLibraries cuda_libraries() { return chosen_libraries; }

std::int64_t settings_signature() {
  std::int64_t signature = get_num_threads();
  for (const int choice : {static_cast<int>(instruction_set()), static_cast<int>(conv_algorithm()),
                           static_cast<int>(cuda_libraries()), get_allow_tf32() ? 1 : 0})
    signature = signature * 4 + choice;
  return signature;
}

}  // namespace hubel
