#pragma once

// Builds messages. Nothing here reads the locale.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace hubel {

/// One part of a message. A list of sizes prints as a Python tuple.
class Piece {
 public:
  Piece(const char* words) : text_(words) {}
  Piece(std::string_view words) : text_(words) {}
  Piece(std::string words) : text_(std::move(words)) {}
  Piece(double number);
  Piece(float number);
  Piece(const std::vector<std::int64_t>& sizes);
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  Piece(Integer number) : text_(std::to_string(number)) {}

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

std::string concatenate(std::initializer_list<Piece> pieces);

template <class... Parts>
[[gnu::noinline]] std::string text(const Parts&... parts) {
  return concatenate({Piece(parts)...});
}

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");
std::string fixed(double number, int decimals);

/// Lines of aligned columns. `right_aligned` is a mask of columns.
using Table = std::vector<std::vector<std::string>>;
std::string format_table(const Table& table, unsigned right_aligned);

}  // namespace hubel
