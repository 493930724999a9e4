#pragma once

// The container and the encoding of model files and checkpoints; docs/file-format.md describes
// both. One `transfer` function for each record serves reading and writing alike.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/fail.h"
#include "core/shape.h"

namespace hubel {

enum class FileKind : std::uint8_t { Model = 1, Checkpoint = 2 };

std::uint32_t crc32(std::string_view bytes, std::uint32_t before = 0);
std::uint32_t checksum_of(const std::vector<Tensor>& tensors);

/// Reads a file, once its header has shown it to be of this kind and length.
std::string read_archive(const std::string& path, FileKind kind);

class Archive {
 public:
  /// For writing.
  explicit Archive(FileKind kind);
  /// For reading. Checks the header and the checksum. `name` stands for the file in errors.
  Archive(std::string_view file, FileKind kind, std::string name);

  bool reading() const { return reading_; }
  std::uint32_t version() const { return version_; }
  /// Gives the whole file after writing, and requires that nothing is left after reading.
  std::string finish();

  template <class... Fields>
  void operator()(Fields&... fields) {
    (field(fields), ...);
  }

  /// Refuses a file that breaks a rule of the format.
  void check(bool condition, const char* problem) const;

 private:
  void bytes(void* data, Index count);
  void field(Index& number) { bytes(&number, sizeof number); }
  void field(std::uint64_t& number) { bytes(&number, sizeof number); }
  void field(double& number) { bytes(&number, sizeof number); }
  void field(std::string& words);
  void field(Tensor& values);

  template <class T>
  void field(T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      auto wide = static_cast<Index>(value);
      field(wide);
      value = static_cast<T>(wide);
      check(static_cast<Index>(value) == wide, "a number is out of range");
    } else {
      transfer(*this, value);
    }
  }

  template <class A, class B>
  void field(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }

  template <class T>
  void field(std::optional<T>& value) {
    bool present = value.has_value();
    field(present);
    if (present) field(value ? *value : value.emplace());
  }

  // A list grows as its items arrive, so that a false count allocates nothing.
  template <class T>
  void field(std::vector<T>& items) {
    Index count = std::ssize(items);
    field(count);
    check(count >= 0, "a count is negative");
    if (reading_) items.clear();
    for (Index i = 0; i < count; ++i) field(reading_ ? items.emplace_back() : items[i]);
  }

  bool reading_;
  FileKind kind_;
  std::uint32_t version_ = 0;
  std::string name_, written_;
  std::string_view unread_;
};

}  // namespace hubel
