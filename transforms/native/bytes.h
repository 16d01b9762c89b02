// Views of bytes, hashing and UTF-8, shared by all kernels.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the kernels assume a little-endian machine");

namespace tokenbeam {

inline std::string_view view(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }
inline const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

template <class T>
inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// The buffers of an Arrow large_string array. `valid` has a byte for each row.
struct Strings {
  const int64_t* offsets;
  const uint8_t* data;
  const uint8_t* valid;
  size_t count;
  size_t spare = 0;  // bytes behind the last row that can be read

  std::string_view operator[](size_t row) const { return view(data + offsets[row], offsets[row + 1] - offsets[row]); }
};

constexpr uint64_t kOddA = 0x9E3779B97F4A7C15, kOddB = 0xD6E8FEB86659FD93;

inline uint64_t fold_multiply(uint64_t a, uint64_t b) {
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

inline uint64_t hash_bytes(const uint8_t* data, size_t size) {
  uint64_t hash = size * kOddA;
  if (size < 8) {
    uint64_t tail = 0;
    for (size_t i = 0; i < size; ++i) tail = tail << 8 | data[i];
    return fold_multiply(hash ^ tail, kOddB);
  }
  for (size_t at = 0; at + 8 < size; at += 8) hash = fold_multiply(hash ^ load<uint64_t>(data + at), kOddB);
  return fold_multiply(hash ^ load<uint64_t>(data + size - 8), kOddA);
}

inline bool is_continuation(uint8_t byte) { return (byte & 0xC0) == 0x80; }

struct Char {
  uint32_t code;
  uint32_t size;
};

// Meant for valid UTF-8. On anything else it still stays inside the text and below U+110000.
inline Char decode(const uint8_t* at, const uint8_t* end) {
  const uint32_t lead = at[0];
  if (lead < 0x80) return {lead, 1};
  const ptrdiff_t left = end - at;
  if (lead < 0xE0 && left >= 2) return {(lead & 0x1F) << 6 | (at[1] & 0x3F), 2};
  if (lead < 0xF0 && left >= 3) return {(lead & 0x0F) << 12 | (at[1] & 0x3F) << 6 | (at[2] & 0x3F), 3};
  if (left < 4) return {0xFFFD, 1};
  const uint32_t code = (lead & 0x07) << 18 | (at[1] & 0x3F) << 12 | (at[2] & 0x3F) << 6 | (at[3] & 0x3F);
  return {code < 0x110000 ? code : 0xFFFD, 4};
}

// Where the character before `at` starts.
inline const uint8_t* step_back(const uint8_t* begin, const uint8_t* at) {
  do --at;
  while (at > begin && is_continuation(*at));
  return at;
}

inline uint8_t* encode(uint32_t code, uint8_t* out) {
  const int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  static constexpr uint8_t kLead[] = {0x00, 0xC0, 0xE0, 0xF0};
  *out++ = kLead[trailing] | code >> 6 * trailing;
  for (int i = trailing - 1; i >= 0; --i) *out++ = 0x80 | (code >> 6 * i & 0x3F);
  return out;
}

// The size of the multi-byte character at `at`, or 0 if it is cut, overlong, a surrogate or out of range.
inline int checked_char_size(const uint8_t* at, const uint8_t* end) {
  const uint8_t lead = at[0];
  if (lead < 0xC2 || end - at < 2 || !is_continuation(at[1])) return 0;
  if (lead < 0xE0) return 2;
  if (end - at < 3 || !is_continuation(at[2])) return 0;
  if (lead < 0xF0) return (lead == 0xE0 && at[1] < 0xA0) || (lead == 0xED && at[1] > 0x9F) ? 0 : 3;
  if (lead > 0xF4 || end - at < 4 || !is_continuation(at[3])) return 0;
  return (lead == 0xF0 && at[1] < 0x90) || (lead == 0xF4 && at[1] > 0x8F) ? 0 : 4;
}

}  // namespace tokenbeam
