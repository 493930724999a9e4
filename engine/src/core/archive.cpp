#include "core/archive.h"

#include <array>
#include <bit>
#include <cstring>

#include "core/system.h"
#include "core/tensor_impl.h"
#include "hubel/runtime.h"

namespace hubel {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> magic{'\x89', 'H', 'U', 'B', 'E', 'L', '\r', '\n'};

struct Header {
  std::array<char, 8> magic;
  std::uint32_t version, kind;
  std::uint64_t payload_bytes, checksum;
};

std::uint32_t format_version(FileKind kind) { return kind == FileKind::Model ? 1 : 2; }
const char* noun(FileKind kind) { return kind == FileKind::Model ? "model" : "checkpoint"; }

Header checked_header(std::string_view head, std::uint64_t length, FileKind kind, const std::string& name) {
  require(head.starts_with(std::string_view(magic.data(), magic.size())), name, "this is not a Hubel ", noun(kind),
          " file");
  require(head.size() >= sizeof(Header), name, "the file is cut short");
  Header header{};
  std::memcpy(&header, head.data(), sizeof header);
  const auto other = kind == FileKind::Model ? FileKind::Checkpoint : FileKind::Model;
  require(header.kind != static_cast<std::uint32_t>(other), name, "this is a ", noun(other), " file, not a ",
          noun(kind));
  require(header.version <= format_version(kind), name, "the file has format version ", header.version,
          ", but this Hubel reads up to version ", format_version(kind), "; upgrade Hubel");
  require(header.version > 0 && header.kind == static_cast<std::uint32_t>(kind), name, "the file's header is damaged");
  require(header.payload_bytes == length - sizeof header, name, "the file is ",
          header.payload_bytes > length - sizeof header ? "cut short" : "damaged", ": it has ", length,
          " bytes, but its header says ", header.payload_bytes + sizeof header);
  return header;
}

/// Table k gives a byte's remainder after k more zero bytes, so that eight bytes are taken at once.
constexpr auto crc_tables = [] {
  std::array<std::array<std::uint32_t, 256>, 8> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ ((remainder & 1) != 0 ? 0xedb88320 : 0);
      table[byte] = remainder;
    }
  }
  return tables;
}();

}  // namespace

std::uint32_t crc32(std::string_view bytes, std::uint32_t before) {
  std::uint32_t remainder = ~before;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), 8);
    word ^= std::exchange(remainder, 0);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) remainder ^= crc_tables[7 - i][word >> 8 * i & 0xff];
  }
  for (const char byte : bytes)
    remainder = remainder >> 8 ^ crc_tables[0][(remainder ^ static_cast<std::uint8_t>(byte)) & 0xff];
  return ~remainder;
}

std::uint32_t checksum_of(const std::vector<Tensor>& tensors) {
  std::uint32_t checksum = 0;
  for (const Tensor& x : tensors)
    checksum = crc32({data_of<char>(snapshot(x, Device::Cpu)), static_cast<size_t>(type_of(x).bytes())}, checksum);
  return checksum;
}

std::string read_archive(const std::string& path, FileKind kind) {
  return system::read_file(path, sizeof(Header), [&](std::string_view head, std::uint64_t length) {
    checked_header(head, length, kind, path);
  });
}

Archive::Archive(FileKind kind)
    : reading_(false), kind_(kind), version_(format_version(kind)), written_(sizeof(Header), '\0') {}

Archive::Archive(std::string_view file, FileKind kind, std::string name)
    : reading_(true), kind_(kind), name_(std::move(name)) {
  const Header header = checked_header(file, file.size(), kind, name_);
  version_ = header.version;
  unread_ = file.substr(sizeof header);
  check(crc32(unread_) == header.checksum, "its checksum does not match");
}

std::string Archive::finish() {
  check(unread_.empty(), "it has bytes past its end");
  if (reading_) return {};
  const std::string_view payload = std::string_view(written_).substr(sizeof(Header));
  const Header header{magic, version_, static_cast<std::uint32_t>(kind_), payload.size(), crc32(payload)};
  std::memcpy(written_.data(), &header, sizeof header);
  return std::move(written_);
}

void Archive::check(bool condition, const char* problem) const {
  require(condition, name_, "the file is damaged: ", problem);
}

void Archive::bytes(void* data, Index count) {
  if (!reading_) {
    written_.append(static_cast<const char*>(data), count);
    return;
  }
  check(count <= std::ssize(unread_), "a record runs past its end");
  std::memcpy(data, unread_.data(), count);
  unread_.remove_prefix(count);
}

void Archive::field(std::string& words) {
  Index count = std::ssize(words);
  field(count);
  check(!reading_ || (count >= 0 && count <= std::ssize(unread_)), "a text runs past its end");
  words.resize(count);
  bytes(words.data(), count);
  std::array<char, 8> gap{};
  bytes(gap.data(), -count & 7);
}

void Archive::field(Tensor& values) {
  TensorType type = reading_ ? TensorType() : type_of(values);
  (*this)(type.dtype, type.dims);
  check(type.dtype <= DType::UInt8, "a tensor has an unknown type");
  const Index padded = round_up(type.bytes(), 8);
  if (reading_) {
    check(padded <= std::ssize(unread_), "a tensor runs past its end");
    std::string_view stored = unread_;
    Buffer aligned;
    if (reinterpret_cast<std::uintptr_t>(stored.data()) % 8 != 0) {
      aligned = Buffer(padded);
      stored = {static_cast<char*>(std::memcpy(aligned.data(), stored.data(), padded)), static_cast<size_t>(padded)};
    }
    values = tensor(stored.data(), type.dtype, to_shape(type.dims));
    unread_.remove_prefix(padded);
  } else {
    written_.resize(written_.size() + padded);
    values.read(written_.data() + written_.size() - padded);
  }
}

void write_file(const std::string& path, std::string_view bytes) { system::write_file_atomically(path, bytes); }

}  // namespace hubel
