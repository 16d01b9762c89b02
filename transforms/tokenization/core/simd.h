// The vector operations of the core, for AVX2 and NEON. A mask has one bit for each of 64 bytes, lowest address first.
//
// On x86 only the code between the VECTOR_CODE macros is compiled for AVX2, and it is entered only after
// `has_vector_unit()`: the machine that compiles is not always the one that runs.
#pragma once

#include <algorithm>
#include <array>

#include "../../native/bytes.h"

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

// A word's key is its first 15 bytes, filled up to 16 with its size. Sizes above 15 count as 16.
// It hashes to the sum of its four 32-bit parts, each folded onto its low bits and times one of these.
constexpr uint32_t kKeyFactors[4] = {0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F};
constexpr int kWeakHashBits = 7;
constexpr uint8_t kKeyPlaces[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16};

// For each byte, the positions of its set bits.
inline constexpr auto kSetBits = [] {
  std::array<std::array<uint8_t, 8>, 256> positions{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, count = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) positions[byte][count++] = bit;
    }
  }
  return positions;
}();

struct PortableOps {
  // Writes `base` plus the position of each set bit, and may spoil the 8 items that follow.
  static uint32_t* list_bits(uint64_t bits, uint32_t base, uint32_t* out) {
    for (; bits; bits &= bits - 1) *out++ = base + __builtin_ctzll(bits);
    return out;
  }

  // The table slot of a key, given the mask of the slots' byte offsets.
  static uint32_t key_offset(const void* key, uint32_t mask) {
    uint32_t parts[4], hash = 0;
    std::memcpy(parts, key, 16);
    for (int n = 0; n < 4; ++n) hash += (parts[n] ^ parts[n] >> 15) * kKeyFactors[n];
    return hash >> kWeakHashBits & mask;
  }

  // The keys and offsets of eight words. Returns a bit for each that is longer than its key.
  static uint8_t make_keys(const uint8_t* text, const uint32_t* bounds, uint32_t mask, void* keys, uint32_t* offsets) {
    using Bytes [[gnu::vector_size(16)]] = uint8_t;
    uint8_t long_words = 0;
    for (int n = 0; n < 8; ++n) {
      const uint8_t size = std::min(bounds[n + 1] - bounds[n], 16u);
      const Bytes sizes = Bytes{} + size, kept = Bytes(load<Bytes>(kKeyPlaces) < sizes);
      const Bytes key = (load<Bytes>(text + bounds[n]) & kept) | (sizes & ~kept);
      std::memcpy(static_cast<char*>(keys) + 16 * n, &key, 16);
      offsets[n] = key_offset(&key, mask);
      long_words |= size >> 4 << n;
    }
    return long_words;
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
  static uint32_t* list_bits(uint64_t bits, uint32_t base, uint32_t* out) {
    __m256i bases = _mm256_set1_epi32(base);
#pragma GCC unroll 8
    for (int n = 0; n < 8; ++n, bits >>= 8) {
      const __m256i positions = _mm256_cvtepu8_epi32(_mm_loadu_si64(&kSetBits[bits & 0xFF]));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_add_epi32(bases, positions));
      out += __builtin_popcountll(bits & 0xFF);
      bases = _mm256_add_epi32(bases, _mm256_set1_epi32(8));
    }
    return out;
  }

  // Words n and n + 4 share a vector, which leaves the sums in order.
  static uint8_t make_keys(const uint8_t* text, const uint32_t* bounds, uint32_t mask, void* keys, uint32_t* offsets) {
    const auto sixteen = [](const void* at) { return static_cast<const __m128i*>(at); };
    const __m256i places = _mm256_broadcastsi128_si256(_mm_loadu_si128(sixteen(kKeyPlaces)));
    const __m256i factors = _mm256_broadcastsi128_si256(_mm_loadu_si128(sixteen(kKeyFactors)));
    const __m256i sizes = _mm256_min_epu32(_mm256_sub_epi32(eight(bounds + 1), eight(bounds)), _mm256_set1_epi32(16));
    __m256i made[4], products[4];
    for (int n = 0; n < 4; ++n) {
      const __m256i size = _mm256_shuffle_epi8(sizes, _mm256_set1_epi8(4 * n));
      const __m256i bytes = _mm256_loadu2_m128i(sixteen(text + bounds[n + 4]), sixteen(text + bounds[n]));
      made[n] = _mm256_blendv_epi8(size, bytes, _mm256_cmpgt_epi8(size, places));
      products[n] = _mm256_mullo_epi32(_mm256_xor_si256(made[n], _mm256_srli_epi32(made[n], 15)), factors);
    }
    for (int n = 0; n < 4; ++n) {
      _mm256_storeu2_m128i(static_cast<__m128i*>(keys) + n + 4, static_cast<__m128i*>(keys) + n, made[n]);
    }
    const __m256i sums =
        _mm256_hadd_epi32(_mm256_hadd_epi32(products[0], products[1]), _mm256_hadd_epi32(products[2], products[3]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(offsets),
                        _mm256_and_si256(_mm256_srli_epi32(sums, kWeakHashBits), _mm256_set1_epi32(mask)));
    return _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_slli_epi32(sizes, 27)));
  }
  static __m256i eight(const uint32_t* at) { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)); }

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

#ifdef TOKENBEAM_VECTOR
BEGIN_VECTOR_CODE
template <class Work>
[[gnu::flatten, gnu::noinline]] auto with_vector_ops(Work work) {
  return work(VectorOps{});
}
END_VECTOR_CODE
#endif

// Calls `work` with the vector operations or the portable ones. All that it calls is compiled for the chosen unit.
template <class Work>
auto with_ops([[maybe_unused]] bool vector, Work work) {
#ifdef TOKENBEAM_VECTOR
  if (vector) return with_vector_ops(work);
#endif
  return work(PortableOps{});
}

inline const char* vector_unit_name() {
#ifdef TOKENBEAM_VECTOR
  if (has_vector_unit()) return TOKENBEAM_VECTOR;
#endif
  return "portable";
}

}  // namespace tokenbeam
