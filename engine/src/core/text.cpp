#include "core/text.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace hubel {
namespace {

template <class Real>
std::string shortest(Real number) {
  std::array<char, 32> digits{};
  char* const end = std::to_chars(digits.data(), digits.data() + digits.size(), number, std::chars_format::general).ptr;
  return {digits.data(), end};
}

}  // namespace

Piece::Piece(double number) : text_(shortest(number)) {}
Piece::Piece(float number) : text_(shortest(number)) {}

Piece::Piece(const std::vector<std::int64_t>& sizes) {
  std::vector<std::string> items;
  items.reserve(sizes.size());
  for (const std::int64_t size : sizes) items.push_back(std::to_string(size));
  text_ = "(" + join(items) + (sizes.size() == 1 ? ",)" : ")");
}

std::string concatenate(std::initializer_list<Piece> pieces) {
  std::string result;
  for (const Piece& piece : pieces) result += piece.text();
  return result;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string result;
  for (const std::string& item : items) {
    if (&item != items.data()) result += separator;
    result += item;
  }
  return result;
}

std::string fixed(double number, int decimals) {
  std::array<char, 400> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, std::chars_format::fixed, decimals).ptr};
}

std::string format_table(const Table& table, unsigned right_aligned) {
  std::vector<size_t> widths(table.front().size());
  for (const auto& row : table) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string result;
  for (const auto& row : table) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - row[column].size(), ' ');
      result += ((right_aligned >> column & 1) != 0 ? gap + row[column] : row[column] + gap) + "  ";
    }
    result.erase(result.find_last_not_of(' ') + 1);
    result += '\n';
  }
  return result;
}

}  // namespace hubel
