#include "ir/support/error.h"

#include <fmt/format.h>

namespace onnxopt {
namespace {

/// The length of the UTF-8 sequence that starts `text`, or 0 if a terminal should not see it.
size_t displayableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = 2 + static_cast<size_t>(lead >= 0xE0) + static_cast<size_t>(lead >= 0xF0);
  if (text.size() < length) return 0;
  char32_t code = lead & (0xFFU >> (length + 1));
  for (size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if ((byte & 0xC0U) != 0x80) return 0;
    code = code << 6U | (byte & 0x3FU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool invalid = overlong || (code >= 0xD800 && code <= 0xDFFF) || code > 0x10FFFF;
  const bool reordersText =
      (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return invalid || reordersText || code < 0xA0 ? 0 : length;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = displayableLength(text);
    if (length == 0) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    } else {
      result += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return result;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 200;
  return fmt::format("'{}{}'", printable(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

}  // namespace onnxopt
