// As much JSON as a bundle needs, whatever the locale. What is absent reads as zero, or as empty.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "hex.hpp"

namespace tiltyard::runtime {

struct Json {
  double number = 0;
  std::string text;
  std::vector<Json> items;
  std::vector<std::string> keys;  // of an object, one for each item

  // Returns an empty value if the text is not JSON.
  static Json parse(std::string_view source) {
    Json value;
    return value.read(source, 0) ? value : Json();
  }

  const Json& at(size_t place) const {
    static const Json absent;
    return place < items.size() ? items[place] : absent;
  }
  const Json& operator[](std::string_view key) const {
    return at(keys.empty() ? items.size() : std::find(keys.begin(), keys.end(), key) - keys.begin());
  }
  int whole() const { return static_cast<int>(std::clamp(number, -1e9, 1e9)); }

  template <typename T>
  std::vector<T> numbers() const {
    std::vector<T> found;
    for (const Json& item : items) {
      found.push_back(std::is_integral_v<T> ? static_cast<T>(item.whole()) : static_cast<T>(item.number));
    }
    return found;
  }
  std::vector<std::string> texts() const {
    std::vector<std::string> found;
    for (const Json& item : items) found.push_back(item.text);
    return found;
  }

 private:
  static constexpr int kDeepest = 160;

  static bool take(std::string_view& rest, std::string_view word) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
    const bool is_next = rest.substr(0, word.size()) == word;
    if (is_next) rest.remove_prefix(word.size());
    return is_next;
  }

  bool read(std::string_view& rest, int depth) {
    if (take(rest, "\"")) return read_text(rest, text);
    const bool is_object = take(rest, "{");
    if (!is_object && !take(rest, "[")) return read_number(rest);
    const char* end = is_object ? "}" : "]";
    if (take(rest, end)) return true;
    do {
      if (is_object && !(take(rest, "\"") && read_text(rest, keys.emplace_back()) && take(rest, ":"))) {
        return false;
      }
      if (depth > kDeepest || !items.emplace_back().read(rest, depth + 1)) return false;
    } while (take(rest, ","));
    return take(rest, end);
  }

  bool read_number(std::string_view& rest) {
    if (take(rest, "null") || take(rest, "false")) return true;
    if (take(rest, "true")) return number = 1, true;
    const auto digits = [&rest](double& value) {
      int count = 0;
      for (; !rest.empty() && rest[0] >= '0' && rest[0] <= '9'; rest.remove_prefix(1), ++count) {
        value = 10 * value + (rest[0] - '0');
      }
      return count;
    };
    const double sign = take(rest, "-") ? -1 : 1;
    if (!digits(number)) return false;
    double power = take(rest, ".") ? -digits(number) : 0, exponent = 0;
    if (take(rest, "e") || take(rest, "E")) {
      const bool is_small = !take(rest, "+") && take(rest, "-");
      digits(exponent);
      power += is_small ? -exponent : exponent;
    }
    number = sign * (power < 0 ? number / std::pow(10, -power) : number * std::pow(10, power));
    return true;
  }

  static bool read_text(std::string_view& rest, std::string& into) {
    for (size_t at = 0; at < rest.size(); ++at) {
      if (rest[at] == '"') return rest.remove_prefix(at + 1), true;
      if (rest[at] != '\\' || ++at == rest.size()) {
        into += rest[std::min(at, rest.size() - 1)];
      } else if (rest[at] != 'u') {
        const size_t known = std::string_view("bfnrt").find(rest[at]);
        into += known == rest.npos ? rest[at] : "\b\f\n\r\t"[known];
      } else {  // A bundle escapes only control characters in this way.
        into += from_hex(rest.substr(std::min(at + 3, rest.size()), 2));
        at += 4;
      }
    }
    return false;
  }
};

inline std::string json_text(std::string_view text) {
  std::string written = "\"";
  for (char letter : text) {
    const bool is_plain = static_cast<uint8_t>(letter) >= ' ' && letter != '"' && letter != '\\';
    written += is_plain ? std::string(1, letter) : "\\u00" + to_hex({&letter, 1});
  }
  return written + '"';
}

inline std::string json_number(double number, int digits = 9) {
  char written[40];
  std::snprintf(written, sizeof written, "%.*g", digits, number);
  std::replace(written, written + std::string_view(written).size(), ',', '.');
  return written;
}

struct JsonObject {
  std::string members;

  JsonObject& add(std::string_view key, const std::string& value) {
    members += (members.empty() ? "" : ", ") + json_text(key) + ": " + value;
    return *this;
  }
  std::string written() const { return "{" + members + "}"; }
};

}  // namespace tiltyard::runtime
