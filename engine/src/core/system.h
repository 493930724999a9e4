#pragma once

// Everything that depends on the operating system or the processor family.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace hubel::system {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Fresh pages, huge ones where the system has them. Null if it refuses.
void* map_pages(std::size_t bytes);
void unmap_pages(void* address, std::size_t bytes);

/// The smaller of the affinity mask and the container's quota.
int usable_cpus();
std::int64_t level1_cache_bytes();
std::int64_t level2_cache_bytes();
bool has_avx2();
bool has_avx512();

/// Runs the handlers before `fork`, and after it in the parent and in the child. Any may be null.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());
void pause_briefly();

/// Opens a shared library for good, or gives null and says why.
void* open_library(const char* file, std::string& problem);
void* find_symbol(void* library, const char* name);

/// Treats denormal floats as zero on this thread while it lives: they are slow to compute with.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  std::uint64_t previous_;
};

/// Reads a whole file, once `check` has accepted its first `head_bytes` and its length.
std::string read_file(const std::filesystem::path& path, std::size_t head_bytes,
                      const std::function<void(std::string_view head, std::uint64_t length)>& check);
/// Writes aside, syncs and renames, so that `path` is at all times the old file or the new one.
void write_file_atomically(const std::filesystem::path& path, std::string_view bytes);
/// Deletes what killed processes had written aside in a folder.
void remove_abandoned_files(const std::filesystem::path& folder);

}  // namespace hubel::system
