// A strict JSON parser that builds nothing: it checks every byte, and unescapes only the strings that it is asked for.
// Beyond the standard it accepts NaN, Infinity and -Infinity, which Python writes.
#pragma once

#include "../native/buffer.h"
#include "../native/bytes.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace tokenbeam {

enum JsonKind : uint8_t { kJsonNull, kJsonString, kJsonInteger, kJsonFloat, kJsonBool, kJsonNested };
enum JsonFault : int {
  kJsonFine,
  kJsonSyntax,
  kJsonCut,
  kJsonNotUtf8,
  kJsonControl,
  kJsonTooDeep,
  kJsonNotObject,
  kJsonTooLong,
  kJsonTooWide
};

class JsonParser {
 public:
  static constexpr int kMaxDepth = 256;

  // With `by_line`, a line feed ends the text.
  JsonParser(const uint8_t* begin, const uint8_t* end, bool by_line) : at(begin), end_(end), by_line_(by_line) {}

  const uint8_t* at;
  JsonFault fault = kJsonFine;
  size_t replaced_surrogates = 0;

  bool at_end() const { return at == end_ || (by_line_ && *at == '\n'); }
  bool fail(JsonFault cause = kJsonSyntax) {
    fault = cause == kJsonSyntax && at_end() ? kJsonCut : cause;
    return false;
  }

  // The next byte that is not white space, or 0 at the end.
  uint8_t peek() {
    while (!at_end() && (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n')) ++at;
    return at_end() ? 0 : *at;
  }
  bool finish() { return peek(), at_end() || fail(); }

  // Appends the value to `out`, if given: a string unescaped, anything else as it is written.
  bool value(Buffer<uint8_t>* out, JsonKind& kind, int depth) {
    const uint8_t first = peek(), *const start = at;
    if (first == '"') return kind = kJsonString, out ? string<true>(out) : string<false>(nullptr);
    if (!(first == '{' || first == '[' ? nested(kind, depth + 1) : scalar(kind))) return false;
    if (out && kind != kJsonNull) out->append(start, at - start);
    return true;
  }

  // At `{`. For each member, puts its name in `name`, if given, and calls `read_value()`.
  template <class ReadValue>
  bool object(Buffer<uint8_t>* name, ReadValue read_value) {
    return sequence('}', [&] {
      if (name) name->clear();
      if (peek() != '"') return fail();
      return (name ? string<true>(name) : string<false>(nullptr)) && expect(':') && read_value();
    });
  }

 private:
  bool expect(uint8_t byte) { return peek() == byte ? (++at, true) : fail(); }

  template <class ReadItem>
  bool sequence(uint8_t closer, ReadItem read_item) {
    ++at;
    if (peek() == closer) return ++at, true;
    while (read_item()) {
      if (peek() != ',') return expect(closer);
      ++at;
    }
    return false;
  }

  bool nested(JsonKind& kind, int depth) {
    if (depth > kMaxDepth) return fail(kJsonTooDeep);
    const auto skip = [&] { return value(nullptr, kind, depth); };
    const bool fine = *at == '{' ? object(nullptr, skip) : sequence(']', skip);
    kind = kJsonNested;
    return fine;
  }

  bool word(std::string_view expected) {
    if (view(at, std::min<size_t>(expected.size(), end_ - at)) != expected) return false;
    at += expected.size();
    return true;
  }
  bool digits() {
    const uint8_t* const start = at;
    while (at < end_ && uint8_t(*at - '0') < 10) ++at;
    return at > start;
  }

  bool scalar(JsonKind& kind) {
    if (word("null")) return kind = kJsonNull, true;
    if (word("true") || word("false")) return kind = kJsonBool, true;
    if (word("NaN") || word("Infinity") || word("-Infinity")) return kind = kJsonFloat, true;
    word("-");
    if (!word("0") && !digits()) return fail();
    kind = kJsonInteger;
    if (word(".")) {
      kind = kJsonFloat;
      if (!digits()) return fail();
    }
    if (word("e") || word("E")) {
      kind = kJsonFloat;
      if (!word("+")) word("-");
      if (!digits()) return fail();
    }
    return true;
  }

  // Copies 32 bytes, and returns how many of them are plain ASCII before the first that is not.
  template <bool Keep>
  static int plain_prefix(const uint8_t* from, uint8_t* to) {
    if (Keep) std::memcpy(to, from, 32);
#if defined(__SSE2__)
    const auto special = [](const uint8_t* sixteen) -> uint64_t {
      const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(sixteen));
      const __m128i marks =
          _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')), _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
      return _mm_movemask_epi8(_mm_or_si128(marks, _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))));  // signed: also >= 0x80
    };
    return __builtin_ctzll(special(from) | special(from + 16) << 16 | uint64_t{1} << 32);
#else
    int count = 0;
    while (count < 32 && is_plain(from[count])) ++count;
    return count;
#endif
  }
  static bool is_plain(uint8_t byte) { return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\'; }

  // What a backslash and this byte stand for, or 0.
  struct Escapes {
    uint8_t of[256] = {};
    constexpr Escapes() {
      of['"'] = '"', of['\\'] = '\\', of['/'] = '/', of['b'] = '\b', of['f'] = '\f', of['n'] = '\n', of['r'] = '\r',
      of['t'] = '\t';
    }
  };

  // Works in stretches, so that room in `out` is checked once for each.
  template <bool Keep>
  bool string(Buffer<uint8_t>* out) {
    static constexpr Escapes kEscapes;
    constexpr ptrdiff_t kStretch = 4096, kOverrun = 64;
    uint8_t unused[4];
    const uint8_t *from = at + 1, *const end = end_;
    while (from < end) {
      const uint8_t* const stop = from + std::min(kStretch, end - from);
      uint8_t* to = Keep ? out->room(kStretch + kOverrun) : unused;
      while (from < stop) {
        if (end - from > 33) {
          const int plain = plain_prefix<Keep>(from, to);
          from += plain, to += Keep * plain;
          if (plain == 32) continue;
        }
        const uint8_t byte = *from;
        if (byte == '\\' && end - from > 1 && kEscapes.of[from[1]]) {
          *to = kEscapes.of[from[1]];
          from += 2, to += Keep;
        } else if (byte >= 0x80) {
          for (int size; from < stop && *from >= 0x80; from += size, to += Keep * size) {
            if (!(size = checked_char_size(from, end))) return at = from, fail(kJsonNotUtf8);
            std::memcpy(to, from, end - from >= 4 ? 4 : size);
          }
        } else if (byte == '"') {
          if (Keep) out->end_at(to);
          return at = from + 1, true;
        } else if (is_plain(byte)) {
          *to = byte;
          from += 1, to += Keep;
        } else {
          at = from;
          uint32_t code;
          if (byte != '\\') return fail(at_end() ? kJsonCut : kJsonControl);
          if (!code_point<Keep>(code)) return false;
          from = at;
          if (Keep) to = encode(code, to);
        }
      }
      if (Keep) out->end_at(to);
    }
    at = end;
    return fail();
  }

  // Reads \uXXXX, or two that are a surrogate pair. Half a pair is no character, and becomes U+FFFD.
  template <bool Keep>
  bool code_point(uint32_t& code) {
    if (!utf16_unit(at, code)) return fail();
    at += 6;
    if (uint32_t low; code - 0xD800 < 0x400 && utf16_unit(at, low) && low - 0xDC00 < 0x400) {
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
      at += 6;
    } else if (code - 0xD800 < 0x800) {
      code = 0xFFFD;
      replaced_surrogates += Keep;
    }
    return true;
  }

  bool utf16_unit(const uint8_t* from, uint32_t& unit) const {
    if (end_ - from < 6 || from[0] != '\\' || from[1] != 'u') return false;
    unit = 0;
    for (int i = 2; i < 6; ++i) {
      const uint8_t digit = from[i] - '0', letter = (from[i] | 0x20) - 'a';
      if (digit > 9 && letter > 5) return false;
      unit = unit << 4 | (digit <= 9 ? digit : letter + 10);
    }
    return true;
  }

  const uint8_t* end_;
  bool by_line_;
};

}  // namespace tokenbeam
