#pragma once

// Where a tensor's memory lies, and copies between such places.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace hubel {

enum class Device : std::uint8_t { Cpu, Cuda };

const char* device_name(Device device);
/// Throws unless the name is well-formed and that device can be used.
Device open_device(std::string_view name);
/// Whether any tensor can be anywhere but on the CPU yet.
bool cuda_is_open();

/// Where this thread makes tensors that have no operand to follow.
Device default_device();

class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  Device previous_;
};

/// A GPU's memory. Its calls take effect in the order they are made, and after all kernels so far.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  virtual void* allocate(std::int64_t bytes) = 0;
  virtual void release(void* address) noexcept = 0;
  virtual std::int64_t free_bytes() = 0;
  /// This has read the host's memory when it returns, and need not wait for the device.
  virtual void upload(void* to, const void* from, std::int64_t bytes) = 0;
  virtual void download(void* to, const void* from, std::int64_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::int64_t bytes) = 0;
  virtual void wait() = 0;
  /// Calls `work(stream)` with this GPU current. What it queues on that second stream follows all work
  /// so far, and runs beside what comes later.
  virtual void branch(const std::function<void(void*)>& work) = 0;
  /// Makes later work follow all that is on the second stream.
  virtual void join() = 0;
};

/// The CUDA back end defines these. A process uses one GPU; -1 stands for that one, or the preferred one.
void open_cuda(int index, int preferred);
DeviceMemory& cuda_memory();
/// The GPU and the libraries in use, as lines.
std::string describe_cuda();

void copy_bytes(void* to, Device to_device, const void* from, Device from_device, std::int64_t bytes);

}  // namespace hubel
