// Bytes as hex digits, and back.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tiltyard::runtime {

constexpr std::string_view kHexDigits = "0123456789abcdef";

inline std::string to_hex(std::string_view bytes) {
  std::string text;
  for (uint8_t byte : bytes) text += {kHexDigits[byte >> 4], kHexDigits[byte & 15]};
  return text;
}

// Returns nothing unless the text is pairs of lower-case digits.
inline std::string from_hex(std::string_view text) {
  std::string bytes;
  if (text.size() % 2 || text.find_first_not_of(kHexDigits) != text.npos) return bytes;
  for (size_t at = 0; at + 1 < text.size(); at += 2) {
    bytes += static_cast<char>(kHexDigits.find(text[at]) << 4 | kHexDigits.find(text[at + 1]));
  }
  return bytes;
}

}  // namespace tiltyard::runtime
