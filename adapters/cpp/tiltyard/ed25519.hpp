// Checks an Ed25519 signature (RFC 8032). It handles no secret, so it is plain and not constant-time.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "sha.hpp"

namespace tiltyard::runtime {
namespace ed25519 {

// Modulo p = 2^255 - 19, as any number below 2^256 in 32-bit digits, the lowest first.
struct Number {
  std::array<uint32_t, 8> digits{};

  Number(uint32_t lowest = 0) { digits[0] = lowest; }

  // From sums for each digit. What passes 2^256 comes round as 38.
  static Number carried(std::array<uint64_t, 8> sums) {
    Number number;
    for (uint64_t over = 0;; over *= 38) {
      for (int at = 0; at < 8; ++at) {
        over += sums[at];
        sums[at] = number.digits[at] = static_cast<uint32_t>(over);
        over >>= 32;
      }
      if (!over) return number;
    }
  }

  Number operator+(const Number& other) const {
    std::array<uint64_t, 8> sums;
    for (int at = 0; at < 8; ++at) sums[at] = uint64_t{digits[at]} + other.digits[at];
    return carried(sums);
  }

  Number operator-(const Number& other) const {
    std::array<uint64_t, 8> sums;  // with 4p = 2 * (2^256 - 1) - 74, so that none goes below 0
    for (int at = 0; at < 8; ++at) sums[at] = 0x1fffffffeull + digits[at] - other.digits[at];
    sums[0] -= 74;
    return carried(sums);
  }

  Number operator*(const Number& other) const {
    std::array<uint64_t, 8> sums{};
    for (int ours = 0; ours < 8; ++ours) {
      for (int theirs = 0; theirs < 8; ++theirs) {
        const uint64_t product = uint64_t{digits[ours]} * other.digits[theirs];
        const int at = ours + theirs;
        sums[at % 8] += (product & 0xffffffff) * (at < 8 ? 1 : 38);
        sums[(at + 1) % 8] += (product >> 32) * (at + 1 < 8 ? 1 : 38);
      }
    }
    return carried(sums);
  }

  // To the power of 2^bits - less.
  Number raised(int bits, uint32_t less) const {
    Number result = 1;
    for (int bit = bits - 1; bit >= 0; --bit) {
      result = result * result;
      if (bit >= 32 || (0 - less) >> bit & 1) result = result * *this;
    }
    return result;
  }

  Number reduced() const {
    Number number = *this;
    for (int pass = 0; pass < 2; ++pass) {
      const uint32_t top = number.digits[7] >> 31;
      number.digits[7] &= 0x7fffffff;
      number = number + Number(19 * top);
    }
    Number wrapped = number + Number(19);  // which reaches 2^255 just where the number is p or more
    if (!(wrapped.digits[7] >> 31)) return number;
    wrapped.digits[7] &= 0x7fffffff;
    return wrapped;
  }

  bool operator==(const Number& other) const { return reduced().digits == other.reduced().digits; }
};

// On -x^2 + y^2 = 1 + d x^2 y^2, at (x / z, y / z).
struct Point {
  Number x = 0, y = 1, z = 1;

  static const Number& d() {
    static const Number value = (Number(0) - 121665) * Number(121666).raised(255, 21);
    return value;
  }

  static std::optional<Point> read(std::string_view bytes) {
    Point point{0, 0, 1};
    for (int at = 0; at < 32; ++at) {
      point.y.digits[at / 4] |= uint32_t{static_cast<uint8_t>(bytes[at])} << at % 4 * 8;
    }
    const uint32_t is_odd = point.y.digits[7] >> 31;
    point.y.digits[7] &= 0x7fffffff;
    const Number yy = point.y * point.y, xx = (yy - 1) * (d() * yy + 1).raised(255, 21);
    point.x = xx.raised(252, 2);
    if (!(point.x * point.x == xx)) point.x = point.x * Number(2).raised(253, 5);
    if (!(point.x * point.x == xx)) return std::nullopt;
    if ((point.x.reduced().digits[0] & 1) != is_odd) point.x = Number(0) - point.x;
    return point;
  }

  Point operator+(const Point& other) const {
    const Number zz = z * other.z, xx = x * other.x, yy = y * other.y, twist = d() * xx * yy;
    const Number under_x = zz * zz + twist, under_y = zz * zz - twist;
    return {zz * (x * other.y + y * other.x) * under_y, zz * (yy + xx) * under_x, under_x * under_y};
  }

  // By a number whose lowest byte is first.
  Point times(std::string_view number) const {
    Point sum;
    for (size_t bit = 8 * number.size(); bit-- > 0;) {
      sum = sum + sum;
      if (static_cast<uint8_t>(number[bit / 8]) >> bit % 8 & 1) sum = sum + *this;
    }
    return sum;
  }
};

}  // namespace ed25519

inline bool is_signed(std::string_view key, std::string_view signature, std::string_view message) {
  using ed25519::Point;
  if (key.size() != 32 || signature.size() != 64) return false;
  const std::string_view r = signature.substr(0, 32), s = signature.substr(32);
  const std::string order = "1000000000000000000000000000000014def9dea2f79cd65812631a5cf5d3ed";
  const auto signer = Point::read(key), nonce = Point::read(r);
  if (!signer || !nonce || to_hex(std::string(s.rbegin(), s.rend())) >= order) return false;
  const std::string challenge = sha512(std::string(r).append(key).append(message));
  const Point left = Point::read('\x58' + std::string(31, '\x66'))->times(s);
  const Point right = *nonce + signer->times(challenge);
  return left.x * right.z == right.x * left.z && left.y * right.z == right.y * left.z;
}

}  // namespace tiltyard::runtime
