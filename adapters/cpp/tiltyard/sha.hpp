// SHA-256 and SHA-512 (FIPS 180-4), which differ only in their words and turns.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tiltyard::runtime {
namespace sha {

// The fractions of the square roots of the first primes, and of their cube roots.
constexpr uint64_t kStart[8] = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
};
constexpr uint64_t kRound[80] = {
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
};

template <typename Word>
void compress(Word (&state)[8], const char* block) {
  constexpr int kBits = 8 * sizeof(Word), kRounds = kBits == 32 ? 64 : 80;
  constexpr int kTurns[2][12] = {{7, 18, 3, 17, 19, 10, 2, 13, 22, 6, 11, 25},
                                 {1, 8, 7, 19, 61, 6, 28, 34, 39, 14, 18, 41}};
  const int* turns = kTurns[kBits / 64];
  const auto turned = [turns](Word word, int place) -> Word {
    return word >> turns[place] | word << (8 * sizeof word - turns[place]);
  };
  const auto lesser = [&](Word word, int at) -> Word {
    return turned(word, at) ^ turned(word, at + 1) ^ word >> turns[at + 2];
  };
  const auto greater = [&](Word word, int at) -> Word {
    return turned(word, at) ^ turned(word, at + 1) ^ turned(word, at + 2);
  };
  Word words[kRounds] = {}, v[8];
  for (size_t at = 0; at < 16 * sizeof(Word); ++at) {
    words[at / sizeof(Word)] = words[at / sizeof(Word)] << 8 | static_cast<uint8_t>(block[at]);
  }
  for (int at = 16; at < kRounds; ++at) {
    words[at] = words[at - 16] + lesser(words[at - 15], 0) + words[at - 7] + lesser(words[at - 2], 3);
  }
  for (int at = 0; at < 8; ++at) v[at] = state[at];
  for (int round = 0; round < kRounds; ++round) {
    const Word first = v[7] + greater(v[4], 9) + ((v[4] & v[5]) ^ (~v[4] & v[6])) + words[round] +
                       static_cast<Word>(kRound[round] >> (64 - kBits));
    const Word second = greater(v[0], 6) + ((v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]));
    for (int at = 7; at > 0; --at) v[at] = v[at - 1];
    v[4] += first;
    v[0] = first + second;
  }
  for (int at = 0; at < 8; ++at) state[at] += v[at];
}

template <typename Word>
std::string digest(std::string_view bytes) {
  constexpr size_t kBlock = 16 * sizeof(Word);
  Word state[8];
  for (int at = 0; at < 8; ++at) state[at] = static_cast<Word>(kStart[at] >> (64 - 8 * sizeof(Word)));
  const size_t whole = bytes.size() / kBlock * kBlock;
  std::string tail = std::string(bytes.substr(whole)) + '\x80', result;
  tail.resize((tail.size() + 2 * sizeof(Word) + kBlock - 1) / kBlock * kBlock);
  for (int at = 0; at < 8; ++at) {
    tail[tail.size() - 1 - at] = static_cast<char>(uint64_t{bytes.size()} * 8 >> 8 * at);
  }
  for (size_t at = 0; at < whole; at += kBlock) compress(state, bytes.data() + at);
  for (size_t at = 0; at < tail.size(); at += kBlock) compress(state, tail.data() + at);
  for (Word word : state) {
    for (int at = sizeof word - 1; at >= 0; --at) result += static_cast<char>(word >> 8 * at);
  }
  return result;
}

}  // namespace sha

inline std::string sha256(std::string_view bytes) { return sha::digest<uint32_t>(bytes); }
inline std::string sha512(std::string_view bytes) { return sha::digest<uint64_t>(bytes); }

constexpr std::string_view kHexDigits = "0123456789abcdef";

inline std::string to_hex(std::string_view bytes) {
  std::string text;
  for (uint8_t byte : bytes) text += {kHexDigits[byte >> 4], kHexDigits[byte & 15]};
  return text;
}

// Empty for anything but lower-case digits.
inline std::string from_hex(std::string_view text) {
  std::string bytes;
  if (text.find_first_not_of(kHexDigits) != text.npos) return bytes;
  for (size_t at = 0; at + 1 < text.size(); at += 2) {
    bytes += static_cast<char>(kHexDigits.find(text[at]) << 4 | kHexDigits.find(text[at + 1]));
  }
  return bytes;
}

}  // namespace tiltyard::runtime
