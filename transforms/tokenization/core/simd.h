// The vector operations of the core, for AVX2 and NEON. A mask has one bit for each of 64 bytes, lowest address first.
//
// On x86 only the code between the VECTOR_CODE macros is compiled for AVX2, and it is entered only after
// `has_vector_unit()`: the machine that compiles is not always the one that runs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#define TOKENBEAM_VECTOR "avx2"
#if defined(__clang__)
#define BEGIN_VECTOR_CODE \
  _Pragma("clang attribute push(__attribute__((target(\"avx2,bmi,bmi2,popcnt\"))), apply_to = function)")
#define END_VECTOR_CODE _Pragma("clang attribute pop")
#else
#define BEGIN_VECTOR_CODE _Pragma("GCC push_options") _Pragma("GCC target(\"avx2,bmi,bmi2,popcnt\")")
#define END_VECTOR_CODE _Pragma("GCC pop_options")
#endif
#elif defined(__aarch64__)
#include <arm_neon.h>
#define TOKENBEAM_VECTOR "neon"
#define BEGIN_VECTOR_CODE
#define END_VECTOR_CODE
#endif

namespace tokenbeam {

// A 16-byte key hashes to the sum of its four 32-bit parts, each folded onto its low bits and times one of these.
constexpr uint32_t kKeyFactors[4] = {0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F};

struct PortableOps {
  // Writes hash >> shift & mask for each key. The vector form rounds the count up to a multiple of eight.
  static void hash_keys(const void* keys, size_t count, int shift, uint32_t mask, uint32_t* out) {
    for (size_t i = 0; i < count; ++i) {
      uint32_t parts[4], hash = 0;
      std::memcpy(parts, static_cast<const char*>(keys) + 16 * i, 16);
      for (int n = 0; n < 4; ++n) hash += (parts[n] ^ parts[n] >> 15) * kKeyFactors[n];
      out[i] = hash >> shift & mask;
    }
  }
  template <int N>
  static uint32_t minimum(const uint32_t* values) {
    uint32_t least = values[0];
    for (int i = 1; i < N; ++i) least = std::min(least, values[i]);
    return least;
  }
};

#if defined(__x86_64__)

inline bool has_vector_unit() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"); }

BEGIN_VECTOR_CODE
class Bytes64 {
 public:
  explicit Bytes64(const uint8_t* at)
      : low_(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at))),
        high_(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at + 32))) {}

  uint64_t equal(uint8_t byte) const {
    const __m256i wanted = _mm256_set1_epi8(byte);
    return top_bits(_mm256_cmpeq_epi8(low_, wanted), _mm256_cmpeq_epi8(high_, wanted));
  }
  // AVX2 compares only signed bytes, so move the range to the bottom of that scale.
  uint64_t between(uint8_t first, uint8_t last) const {
    const __m256i shift = _mm256_set1_epi8(128 - first), bound = _mm256_set1_epi8(-128 + (last - first) + 1);
    return top_bits(_mm256_cmpgt_epi8(bound, _mm256_add_epi8(low_, shift)),
                    _mm256_cmpgt_epi8(bound, _mm256_add_epi8(high_, shift)));
  }
  template <uint8_t Bit>
  uint64_t having() const {
    constexpr int shift = 7 - __builtin_ctz(Bit);
    return top_bits(_mm256_slli_epi16(low_, shift), _mm256_slli_epi16(high_, shift));
  }

 private:
  static uint64_t top_bits(__m256i low, __m256i high) {
    return uint32_t(_mm256_movemask_epi8(low)) | uint64_t(uint32_t(_mm256_movemask_epi8(high))) << 32;
  }
  __m256i low_, high_;
};

struct VectorOps {
  static void hash_keys(const void* keys, size_t count, int shift, uint32_t mask, uint32_t* out) {
    const __m256i* pairs = static_cast<const __m256i*>(keys);
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (size_t i = 0; i < count; i += 8, pairs += 4) {
      const __m256i sums = _mm256_hadd_epi32(_mm256_hadd_epi32(products(pairs), products(pairs + 1)),
                                             _mm256_hadd_epi32(products(pairs + 2), products(pairs + 3)));
      const __m256i kept = _mm256_and_si256(_mm256_srli_epi32(sums, shift), _mm256_set1_epi32(mask));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i), _mm256_permutevar8x32_epi32(kept, in_order));
    }
  }
  static __m256i products(const __m256i* two_keys) {
    const __m256i parts = _mm256_loadu_si256(two_keys);
    const __m256i factors = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(kKeyFactors)));
    return _mm256_mullo_epi32(_mm256_xor_si256(parts, _mm256_srli_epi32(parts, 15)), factors);
  }
  template <int N>
  static uint32_t minimum(const uint32_t* values) {
    const __m256i* vectors = reinterpret_cast<const __m256i*>(values);
    __m256i wide = _mm256_loadu_si256(vectors);
    for (int i = 1; i < N / 8; ++i) wide = _mm256_min_epu32(wide, _mm256_loadu_si256(vectors + i));
    __m128i least = _mm_min_epu32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    least = _mm_min_epu32(least, _mm_shuffle_epi32(least, 0x4E));
    return _mm_cvtsi128_si32(_mm_min_epu32(least, _mm_shuffle_epi32(least, 0xB1)));
  }
  // Defined for an empty mask too.
  static uint32_t lowest_bit(uint64_t mask) { return _tzcnt_u64(mask); }
};
END_VECTOR_CODE

#elif defined(__aarch64__)

inline bool has_vector_unit() { return true; }

class Bytes64 {
 public:
  explicit Bytes64(const uint8_t* at) : lanes_{vld1q_u8(at), vld1q_u8(at + 16), vld1q_u8(at + 32), vld1q_u8(at + 48)} {}

  uint64_t equal(uint8_t byte) const {
    return mask([=](uint8x16_t lane) { return vceqq_u8(lane, vdupq_n_u8(byte)); });
  }
  uint64_t between(uint8_t first, uint8_t last) const {
    return mask([=](uint8x16_t lane) { return vcleq_u8(vsubq_u8(lane, vdupq_n_u8(first)), vdupq_n_u8(last - first)); });
  }
  template <uint8_t Bit>
  uint64_t having() const {
    return mask([](uint8x16_t lane) { return vtstq_u8(lane, vdupq_n_u8(Bit)); });
  }

 private:
  // NEON has no instruction that gathers bits: give each byte its weight and add neighbours three times.
  template <class Test>
  uint64_t mask(Test test) const {
    const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    const auto weighed = [&](int lane) { return vandq_u8(test(lanes_[lane]), weights); };
    const uint8x16_t sums = vpaddq_u8(vpaddq_u8(weighed(0), weighed(1)), vpaddq_u8(weighed(2), weighed(3)));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
  }
  uint8x16_t lanes_[4];
};

struct VectorOps : PortableOps {
  template <int N>
  static uint32_t minimum(const uint32_t* values) {
    uint32x4_t least = vld1q_u32(values);
    for (int i = 4; i < N; i += 4) least = vminq_u32(least, vld1q_u32(values + i));
    return vminvq_u32(least);
  }
  // Defined for an empty mask too.
  static uint32_t lowest_bit(uint64_t mask) { return mask ? __builtin_ctzll(mask) : 64; }
};

#else

inline bool has_vector_unit() { return false; }

#endif

inline const char* vector_unit_name() {
#ifdef TOKENBEAM_VECTOR
  if (has_vector_unit()) return TOKENBEAM_VECTOR;
#endif
  return "portable";
}

}  // namespace tokenbeam
