// HMAC-SHA256 (RFC 2104 and FIPS 180-4), so that a game needs no library to prove its token.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string>

namespace tiltyard::wire {

// SHA-256's constants are the first 32 bits of the fractions of roots of the first primes.
template <size_t Count>
std::array<uint32_t, Count> roots_of_primes(double degree) {
  std::array<uint32_t, Count> bits{};
  for (size_t found = 0, number = 2; found < Count; ++number) {
    size_t divisor = 2;
    while (number % divisor) ++divisor;
    if (divisor < number) continue;
    const double root = std::pow(static_cast<double>(number), 1 / degree);
    bits[found++] = static_cast<uint32_t>(std::ldexp(root - std::floor(root), 32));
  }
  return bits;
}

inline void sha256_block(std::array<uint32_t, 8>& state, const char* block) {
  static const auto constants = roots_of_primes<64>(3);
  const auto rotate = [](uint32_t word, int by) { return word >> by | word << (32 - by); };
  std::array<uint32_t, 64> words{};
  for (int at = 0; at < 64; ++at) words[at / 4] = words[at / 4] << 8 | static_cast<uint8_t>(block[at]);
  for (int at = 16; at < 64; ++at) {
    const uint32_t early = words[at - 15], late = words[at - 2];
    words[at] = words[at - 16] + (rotate(early, 7) ^ rotate(early, 18) ^ early >> 3) + words[at - 7] +
                (rotate(late, 17) ^ rotate(late, 19) ^ late >> 10);
  }
  auto working = state;
  for (int at = 0; at < 64; ++at) {
    const auto [a, b, c, d, e, f, g, h] = working;
    const uint32_t first =
        h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + constants[at] + words[at];
    const uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    working = {first + second, a, b, c, d + first, e, f, g};
  }
  for (int at = 0; at < 8; ++at) state[at] += working[at];
}

inline std::string sha256(std::string message) {
  const uint64_t bits = message.size() * uint64_t{8};
  message += '\x80';
  while (message.size() % 64 != 56) message += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) message += static_cast<char>(bits >> shift);
  auto state = roots_of_primes<8>(2);
  for (size_t at = 0; at < message.size(); at += 64) sha256_block(state, &message[at]);
  std::string digest;
  for (uint32_t word : state) {
    for (int shift = 24; shift >= 0; shift -= 8) digest += static_cast<char>(word >> shift);
  }
  return digest;
}

inline std::string hmac(std::string key, const std::string& message) {
  if (key.size() > 64) key = sha256(key);
  key.resize(64);
  const auto padded = [&key](char pad) {
    std::string bytes = key;
    for (char& byte : bytes) byte ^= pad;
    return bytes;
  };
  return sha256(padded(0x5c) + sha256(padded(0x36) + message));
}

// The time that this takes does not show where two proofs differ.
inline bool is_same_proof(const std::string& ours, const std::string& theirs) {
  if (ours.size() != theirs.size()) return false;
  int differences = 0;
  for (size_t at = 0; at < ours.size(); ++at) differences |= ours[at] ^ theirs[at];
  return differences == 0;
}

}  // namespace tiltyard::wire
