// Tests on 64 bytes at once, for AVX2 and NEON. A mask has one bit for each byte, lowest address first.
//
// On x86 only the code between the VECTOR_CODE macros is compiled for AVX2, and it is entered only after
// `has_vector_unit()`: the machine that compiles is not always the one that runs.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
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

#if defined(__x86_64__)

// Asks the CPU itself. `__builtin_cpu_supports` always says no in a library that Zig has linked, as the wheels are.
inline bool detect_vector_unit() {
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE)) return false;
  __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  const bool system_saves_wide_registers = (a & 6) == 6;
  return system_saves_wide_registers && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2) && (b & bit_BMI2);
}

inline const bool kHasVectorUnit = detect_vector_unit();
inline bool has_vector_unit() { return kHasVectorUnit; }

BEGIN_VECTOR_CODE
class Bytes64 {
 public:
  explicit Bytes64(const uint8_t* at)
      : low_(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at))),
        high_(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at + 32))) {}

  void store(uint8_t* at) const {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), low_);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(at + 32), high_);
  }
  Bytes64 with(uint8_t bits) const {
    Bytes64 copy = *this;
    copy.low_ |= _mm256_set1_epi8(bits);
    copy.high_ |= _mm256_set1_epi8(bits);
    return copy;
  }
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
END_VECTOR_CODE

#elif defined(__aarch64__)

inline bool has_vector_unit() { return true; }

class Bytes64 {
 public:
  explicit Bytes64(const uint8_t* at) : lanes_{vld1q_u8(at), vld1q_u8(at + 16), vld1q_u8(at + 32), vld1q_u8(at + 48)} {}

  void store(uint8_t* at) const {
    for (int lane = 0; lane < 4; ++lane) vst1q_u8(at + 16 * lane, lanes_[lane]);
  }
  Bytes64 with(uint8_t bits) const {
    Bytes64 copy = *this;
    for (uint8x16_t& lane : copy.lanes_) lane = vorrq_u8(lane, vdupq_n_u8(bits));
    return copy;
  }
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
