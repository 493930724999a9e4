#include "core/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <climits>
#include <csignal>
#include <fstream>
#include <thread>

#include "core/fail.h"

namespace hubel::system {
namespace {

constexpr std::string_view aside_prefix = ".hubel-";

namespace fs = std::filesystem;

[[noreturn]] void fail_on_file(const char* action, const fs::path& path, int code = errno) {
  throw Error(ErrorKind::File,
              text("cannot ", action, " '", path.string(), "': ", std::generic_category().message(code)), code);
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  operator int() const { return number_; }

 private:
  int number_;
};

/// Repeats a `read` or `write` until all bytes have moved. Returns false with errno set.
template <class Transfer, class Byte>
bool transfer_all(Transfer transfer, int file, Byte* bytes, std::size_t count) {
  while (count > 0) {
    const ssize_t moved = transfer(file, bytes, count);
    if (moved < 0 && errno == EINTR) continue;
    if (moved == 0) errno = EIO;
    if (moved <= 0) return false;
    bytes += moved;
    count -= moved;
  }
  return true;
}

/// The CPUs that one control group allows, in the layout of version 2 or of version 1.
int group_quota(const fs::path& group) {
  long quota = 0;
  long period = 0;
  std::ifstream("/sys/fs/cgroup" / group / "cpu.max") >> quota >> period;
  if (quota <= 0) {
    std::ifstream("/sys/fs/cgroup/cpu" / group / "cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu" / group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>(std::max(1L, quota / period)) : INT_MAX;
}

int container_quota() {
  int cpus = group_quota("");
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const size_t path = line.find(":/");
    if (path == std::string::npos) continue;
    for (fs::path group = line.substr(path + 2); !group.empty(); group = group.parent_path()) {
      cpus = std::min(cpus, group_quota(group));
    }
  }
  return cpus;
}

#if defined(__x86_64__)
constexpr std::uint64_t flush_bits = 0x8040;
std::uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t flush_bits = 1 << 24;
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "Hubel supports x86-64 and aarch64"
#endif

}  // namespace

void* map_pages(std::size_t bytes) {
  // A huge page must start on its own boundary: map extra, then trim both ends.
  const std::size_t extra = bytes >= huge_page_bytes ? huge_page_bytes : 0;
  void* mapped = mmap(nullptr, bytes + extra, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (extra == 0) return mapped;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(mapped) % huge_page_bytes;
  char* const start = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + bytes, extra - lead);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

void unmap_pages(void* address, std::size_t bytes) { munmap(address, bytes); }

int usable_cpus() {
  cpu_set_t allowed;
  const int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(cpus, container_quota()));
}

std::int64_t level1_cache_bytes() { return sysconf(_SC_LEVEL1_DCACHE_SIZE); }

std::int64_t level2_cache_bytes() {
  static const std::int64_t bytes = std::clamp<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10, 4 << 20);
  return bytes;
}

#if defined(__x86_64__)
bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool has_avx512() { return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"); }
void pause_briefly() { __builtin_ia32_pause(); }
#else
bool has_avx2() { return false; }
bool has_avx512() { return false; }
void pause_briefly() { asm volatile("yield"); }
#endif

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) { pthread_atfork(before, in_parent, in_child); }

FlushDenormals::FlushDenormals() : previous_(float_mode()) {
  if ((previous_ & flush_bits) != flush_bits) set_float_mode(previous_ | flush_bits);
}

FlushDenormals::~FlushDenormals() {
  if ((previous_ & flush_bits) != flush_bits) set_float_mode(previous_);
}

std::string read_file(const fs::path& path, std::size_t head_bytes,
                      const std::function<void(std::string_view, std::uint64_t)>& check) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file < 0 || fstat(file, &status) != 0) fail_on_file("read", path);
  if (S_ISDIR(status.st_mode)) fail_on_file("read", path, EISDIR);
  const auto length = static_cast<std::size_t>(status.st_size);
  std::string bytes;
  const auto read_up_to = [&](std::size_t end) {
    const std::size_t start = bytes.size();
    bytes.resize(end);
    if (!transfer_all(read, file, bytes.data() + start, end - start)) fail_on_file("read", path);
  };
  read_up_to(std::min(head_bytes, length));
  check(bytes, length);
  read_up_to(length);
  return bytes;
}

void write_file_atomically(const fs::path& path, std::string_view bytes) {
  // Renaming over a link or a device would replace it instead of writing to it.
  std::error_code problem;
  const fs::path target = fs::weakly_canonical(fs::absolute(path, problem), problem);
  if (problem) fail_on_file("write", path, problem.value());
  struct stat old{};
  const bool replaces = stat(target.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) fail_on_file("write", path, S_ISDIR(old.st_mode) ? EISDIR : EINVAL);

  static std::atomic<unsigned> serial{0};
  fs::path aside;
  int number = -1;
  do {
    aside = target.parent_path() / text(aside_prefix, getpid(), "-", serial++, ".tmp");
    number = open(aside.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (number < 0 && errno == EEXIST);
  const Descriptor file(number);
  if (file < 0) fail_on_file("write", path);
  if (replaces) fchmod(file, old.st_mode & 0777);
  if (!transfer_all(write, file, bytes.data(), bytes.size()) || fsync(file) != 0 ||
      rename(aside.c_str(), target.c_str()) != 0) {
    const int code = errno;
    unlink(aside.c_str());
    fail_on_file("write", path, code);
  }
  const Descriptor folder(open(target.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder >= 0) fsync(folder);
}

void remove_abandoned_files(const fs::path& folder) {
  std::error_code problem;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(aside_prefix) || !name.ends_with(".tmp")) continue;
    pid_t writer = 0;
    std::from_chars(name.data() + aside_prefix.size(), name.data() + name.size(), writer);
    if (writer > 0 && kill(writer, 0) != 0 && errno == ESRCH) fs::remove(entry.path(), problem);
  }
}

}  // namespace hubel::system
