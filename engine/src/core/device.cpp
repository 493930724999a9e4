#include "core/device.h"

#include <atomic>
#include <charconv>
#include <cstring>
#include <utility>

#include "core/fail.h"
#include "hubel/runtime.h"

namespace hubel {
namespace {

thread_local Device chosen = Device::Cpu;
std::atomic<bool> opened{false};
std::atomic<int> preferred_gpu{0};

}  // namespace

const char* device_name(Device device) { return device == Device::Cpu ? "cpu" : "cuda"; }

Device open_device(std::string_view name) {
  if (name == "cpu") return Device::Cpu;
  int index = -1;
  const char* const end = name.data() + name.size();
  const bool numbered = name.starts_with("cuda:") && std::from_chars(name.data() + 5, end, index).ptr == end;
  require(name == "cuda" || (numbered && index >= 0), "device", "expected 'cpu', 'cuda' or 'cuda:N', got '", name, "'");
  open_cuda(index, preferred_gpu);
  opened = true;
  return Device::Cuda;
}

bool cuda_is_open() { return opened; }
Device default_device() { return chosen; }
DeviceScope::DeviceScope(Device device) : previous_(std::exchange(chosen, device)) {}
DeviceScope::~DeviceScope() { chosen = previous_; }

void copy_bytes(void* to, Device to_device, const void* from, Device from_device, std::int64_t bytes) {
  if (bytes == 0) return;
  if (from_device == Device::Cuda) {
    return to_device == Device::Cuda ? cuda_memory().copy(to, from, bytes) : cuda_memory().download(to, from, bytes);
  }
  if (to_device == Device::Cuda) return cuda_memory().upload(to, from, bytes);
  std::memcpy(to, from, bytes);
}

void require_device(const std::string& name) { open_device(name); }

void prefer_gpu(int number) {
  require(number >= 0, "prefer_gpu", "GPUs count from 0, got ", number);
  preferred_gpu = number;
}

void set_default_device(const std::string& name) { chosen = open_device(name); }
std::string get_default_device() { return device_name(chosen); }

std::string cuda_info() {
  open_device("cuda");
  return describe_cuda();
}

void synchronize() {
  if (opened) cuda_memory().wait();
}

}  // namespace hubel
