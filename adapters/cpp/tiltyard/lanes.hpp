// SIMD vectors of floats. Compilers do not vectorise the network's loops by themselves.
#pragma once

#include <cstring>

// Arm64EC defines x64's macros too, but refuses this header and would only emulate it.
#if (defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC)
#include <emmintrin.h>
#define TILTYARD_SSE
#endif

#if defined(__GNUC__) || defined(__clang__)
#define TILTYARD_INLINE inline __attribute__((always_inline))
#else
#define TILTYARD_INLINE __forceinline
#endif

// Where a program can ask its processor, the network has a second copy for wider registers.
#if defined(__x86_64__) && defined(__linux__) && !defined(TILTYARD_NARROW)
#define TILTYARD_WIDE __attribute__((target("avx2,fma")))
#endif

namespace tiltyard::runtime {

#if defined(__GNUC__) || defined(__clang__)
template <int kCount> struct Register;
template <> struct Register<4> { typedef float Values __attribute__((vector_size(16))); };
template <> struct Register<8> { typedef float Values __attribute__((vector_size(32))); };
#endif

template <int kCount>
struct Lanes {
#if defined(__GNUC__) || defined(__clang__)
  using Values = typename Register<kCount>::Values;
  Values values;

  TILTYARD_INLINE void add(float factor, const Lanes& other) { values += factor * other.values; }
  TILTYARD_INLINE void add(const Lanes& one, const Lanes& other) { values += one.values * other.values; }
  TILTYARD_INLINE void rectify() { values = values < Values{} ? Values{} : values; }
#elif defined(TILTYARD_SSE)
  __m128 values;

  void add(float factor, const Lanes& other) { add(Lanes{_mm_set1_ps(factor)}, other); }
  void add(const Lanes& one, const Lanes& other) { values = _mm_add_ps(values, _mm_mul_ps(one.values, other.values)); }
  void rectify() { values = _mm_max_ps(_mm_setzero_ps(), values); }  // This order keeps a NaN.
#else
  float values[kCount];

  TILTYARD_INLINE void add(float factor, const Lanes& other) {
    for (int at = 0; at < kCount; ++at) values[at] += factor * other.values[at];
  }
  TILTYARD_INLINE void add(const Lanes& one, const Lanes& other) {
    for (int at = 0; at < kCount; ++at) values[at] += one.values[at] * other.values[at];
  }
  TILTYARD_INLINE void rectify() {
    for (float& value : values) value = value < 0 ? 0 : value;
  }
#endif

  TILTYARD_INLINE const Lanes& load(const float* from) {
    std::memcpy(&values, from, sizeof values);
    return *this;
  }
  TILTYARD_INLINE void store(float* into) const { std::memcpy(into, &values, sizeof values); }
};

// Lists the places of the values that are not 0, and returns the list's end.
TILTYARD_INLINE int* list_used(const float* values, int count, int* end) {
  int at = 0;
#ifdef TILTYARD_SSE
  // For every pattern of four flags, this lists the places that are set, and their number.
  alignas(16) static constexpr int kPlaces[16][4] = {
      {}, {0}, {1}, {0, 1}, {2}, {0, 2}, {1, 2}, {0, 1, 2},
      {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
  static constexpr int kCounts[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
  for (__m128i first = _mm_setzero_si128(); at + 4 <= count; at += 4) {
    const int flags = _mm_movemask_ps(_mm_cmpneq_ps(_mm_loadu_ps(values + at), _mm_setzero_ps()));
    const __m128i places = _mm_load_si128(reinterpret_cast<const __m128i*>(kPlaces[flags]));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(end), _mm_add_epi32(first, places));
    first = _mm_add_epi32(first, _mm_set1_epi32(4));
    end += kCounts[flags];
  }
#endif
  for (; at < count; ++at) {
    *end = at;
    end += values[at] != 0;
  }
  return end;
}

// The length must be a multiple of `kCount`.
template <int kCount>
TILTYARD_INLINE float dot(const float* one, const float* other, int count) {
  Lanes<kCount> sum{}, left, right;
  for (int at = 0; at < count; at += kCount) sum.add(left.load(one + at), right.load(other + at));
  float parts[kCount];
  sum.store(parts);
  for (int half = kCount / 2; half; half /= 2) {
    for (int at = 0; at < half; ++at) parts[at] += parts[at + half];
  }
  return parts[0];
}

}  // namespace tiltyard::runtime
