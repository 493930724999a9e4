#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#define HUBEL_API __attribute__((visibility("default")))

namespace hubel {

/// What went wrong. Python sees ValueError, TypeError, OSError, MemoryError and RuntimeError.
enum class ErrorKind : std::uint8_t { Value, Type, File, Memory, Device };

/// Every failure that Hubel reports. Nothing in the engine aborts.
class HUBEL_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, int system_code = 0)
      : std::runtime_error(message), kind_(kind), system_code_(system_code) {}

  ErrorKind kind() const noexcept { return kind_; }
  /// The `errno` behind a file error, or 0.
  int system_code() const noexcept { return system_code_; }

 private:
  ErrorKind kind_;
  int system_code_;
};

}  // namespace hubel
