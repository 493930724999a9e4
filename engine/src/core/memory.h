#pragma once

#include <cstddef>
#include <utility>

#include "core/device.h"
#include "core/shape.h"

#if defined(__SANITIZE_ADDRESS__)
#define HUBEL_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HUBEL_ADDRESS_SANITIZER 1
#endif
#endif

namespace hubel {

constexpr Index cache_line = 64;

#ifdef HUBEL_ADDRESS_SANITIZER
/// Whether to give every buffer an allocation of its own, so that the sanitizer sees its bounds.
constexpr bool separate_buffers = true;
#else
constexpr bool separate_buffers = false;
#endif

/// Uninitialised memory on a cache line's boundary. On the CPU one more line is readable past its
/// end, so kernels may load whole vectors there, and large blocks are recycled to spare page faults.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index bytes, Device device = Device::Cpu);
  /// Somebody else's memory, which has no spare line and may lie anywhere.
  static Buffer borrow(const void* data);
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }
  Index bytes() const { return bytes_; }
  Device device() const { return device_; }
  /// Grows to at least `bytes`, losing the contents if it does.
  void reserve(Index bytes, Device device = Device::Cpu);

 private:
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(device_, other.device_);
  }
  void* data_ = nullptr;
  Index bytes_ = 0;
  Device device_ = Device::Cpu;
};

/// Temporary memory from a per-thread stack, which keeps its size so that steady work allocates
/// nothing. What `take` gives is laid out like a Buffer and lives as long as this object.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  template <class T = float>
  T* take(Index count) {
    return static_cast<T*>(take_bytes(count * static_cast<Index>(sizeof(T))));
  }

 private:
  struct Stack;
  void* take_bytes(Index bytes);
  Stack* stack_;
  Index mark_;
};

}  // namespace hubel
