// Splits text into lines and words as the quality rules count them.
//
// Their thresholds were set with a tokenizer that makes each mark of punctuation a word. So marks are peeled from both
// ends of whatever stands between spaces, and the rest is cut at a dash, comma or slash between letters.
#pragma once

#include <algorithm>
#include <string_view>

#include "transforms/native/bytes.h"

namespace tokenbeam::quality {

using Text = std::string_view;

enum Trait : uint16_t {
  kSpace = 1 << 0,
  kLetter = 1 << 1,
  kLower = 1 << 2,  // a letter without case is both
  kUpper = 1 << 3,
  kMark = 1 << 4,  // of punctuation
  kEdge = 1 << 5,  // stands alone at either end of a word
  kIcon = 1 << 6,  // stands alone anywhere
  kSign = 1 << 7,  // stands alone before a word, or after a number
  kQuote = 1 << 8,
  kEndsSentence = 1 << 9,
  kNotLatin = 1 << 10,
  kUnspaced = 1 << 11,  // a letter of a script that has no spaces between words
};

inline bool starts_with(Text text, Text start) { return text.substr(0, start.size()) == start; }
inline bool ends_with(Text text, Text end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}
inline bool has(Text text, Text part) { return text.find(part) != Text::npos; }
inline bool is_digit(uint32_t code) { return code - '0' < 10; }
// Whether the word is in a list that has a space before and after each.
inline bool is_among(Text word, Text list) {
  for (size_t at = list.find(word); at != Text::npos; at = list.find(word, at + 1))
    if (at && list[at - 1] == ' ' && list[at + word.size()] == ' ') return true;
  return false;
}

inline size_t count_characters(Text text) {
  return std::count_if(text.begin(), text.end(), [](uint8_t byte) { return !is_continuation(byte); });
}

inline bool is_printable_ascii(uint64_t bytes) {
  return !((bytes | (bytes - 0x2020202020202020)) & 0x8080808080808080);
}

// Calls `take` with each line. Like Python's splitlines, it knows all of Unicode's line ends, but not CRLF as one.
template <class Take>
void each_line(Text text, Take take) {
  size_t start = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    while (at + 8 < text.size() && is_printable_ascii(load<uint64_t>(&text[at]))) at += 8;
    const uint8_t byte = text[at];
    if (byte > 0x1E && byte != 0xC2 && byte != 0xE2) continue;
    const Text rest = text.substr(at);
    size_t size = (byte >= '\n' && byte <= '\r') || (byte >= 0x1C && byte <= 0x1E);
    if (starts_with(rest, "\u0085")) size = 2;
    if (starts_with(rest, "\u2028") || starts_with(rest, "\u2029")) size = 3;
    if (!size) continue;
    take(text.substr(start, at - start));
    start = at + size;
  }
  if (start < text.size()) take(text.substr(start));
}

struct Word {
  Text text;
  size_t characters = 0;
  uint16_t any = 0, all = 0xFFFF;  // the traits that some, and that all, of its characters have
};

class Words {
 public:
  struct Character {
    uint32_t code, size;
    uint16_t traits;
  };

  explicit Words(const uint16_t* traits) : traits_(traits) {}

  // Both give no traits for an empty text.
  [[gnu::always_inline]] Character first(Text text) const {
    if (text.empty()) return {};
    const Char found = decode(bytes_of(text), bytes_of(text) + text.size());
    return {found.code, found.size, traits_[found.code]};
  }
  Character last(Text text) const {
    if (text.empty()) return {};
    size_t size = 1;
    while (size < std::min<size_t>(text.size(), 4) && is_continuation(text[text.size() - size])) ++size;
    return first(text.substr(text.size() - size));
  }

  Text stripped(Text text) const {
    while (first(text).traits & kSpace) text.remove_prefix(first(text).size);
    while (last(text).traits & kSpace) text.remove_suffix(last(text).size);
    return text;
  }

  // Calls `take` with each stretch between spaces.
  template <class Take>
  void each_stretch(Text text, Take take) const {
    while (!text.empty()) {
      if (const Word word = stretch_at(text); word.characters) {
        take(word);
        text.remove_prefix(word.text.size());
      }
      text.remove_prefix(first(text).size);
    }
  }

  template <class Take>
  void each_word(Text text, Take take) const {
    each_stretch(text, [&](const Word& stretch) {
      if (stretch.all & kLetter || stretch.characters == 1) return take(stretch);
      const auto take_text = [&](Text word) { take(stretch_at(word)); };
      Text rest = stretch.text;
      for (size_t size; (size = prefix_size(rest)); rest.remove_prefix(size)) take_text(rest.substr(0, size));
      Text core = rest;
      while (const size_t size = suffix_size(core)) core.remove_suffix(size);
      split_core(core, take_text);
      split_tail(rest.substr(core.size()), take_text);
    });
  }

 private:
  Word stretch_at(Text text) const {
    Word word;
    const uint8_t *begin = bytes_of(text), *end = begin + text.size(), *at = begin;
    while (at < end) {
      const Char found = decode(at, end);
      const uint16_t traits = traits_[found.code];
      if (traits & kSpace) break;
      word.any |= traits, word.all &= traits, ++word.characters, at += found.size;
    }
    word.text = view(begin, at - begin);
    return word;
  }

  static size_t leading(Text text, char mark) { return std::min(text.find_first_not_of(mark), text.size()); }

  size_t prefix_size(Text text) const {
    if (starts_with(text, "..")) return leading(text, '.');
    const Character mark = first(text);
    if (mark.code == '+' && is_digit(first(text.substr(1)).code)) return 0;
    return mark.traits & (kEdge | kIcon | kSign) ? mark.size : 0;
  }

  size_t suffix_size(Text text) const {
    if (ends_with(text, "..")) return text.size() - (text.find_last_not_of('.') + 1);
    const Character mark = last(text);
    if (mark.traits & (kEdge | kIcon)) return mark.size;
    if (text.size() <= mark.size) return 0;
    const Text before = text.substr(0, text.size() - mark.size);
    const Character previous = last(before);
    if (mark.code == '.') {
      if (is_abbreviation(before)) return 0;
      if (previous.traits & last(before.substr(0, before.size() - previous.size)).traits & kUpper) return 1;
      return previous.traits & (kLower | kEdge | kSign) || is_digit(previous.code) || previous.code == '-';
    }
    if (mark.traits & kSign) return is_digit(previous.code) && mark.code != '=' ? mark.size : 0;
    return ending_size(text);
  }

  static bool is_abbreviation(Text word) {
    constexpr Text kCommon = " Mr Mrs Ms Dr Prof St Mt Jr Gen Gov Sen Rep Rev Inc Ltd Co Corp Bros vs e.g i.e a.m p.m "
                             "Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec ";
    return word.size() == 1 ? word[0] >= 'a' && word[0] <= 'z' : word.size() <= 4 && is_among(word, kCommon);
  }

  // The size of the short form, such as 's or n't, with which a word ends.
  static size_t ending_size(Text word) {
    for (const Text apostrophe : {Text("'"), Text("’")}) {
      for (size_t letters = 1; letters <= 2 && letters + apostrophe.size() < word.size(); ++letters) {
        const Text stem = word.substr(0, word.size() - letters), ending = word.substr(stem.size());
        if (!ends_with(stem, apostrophe)) continue;
        if (is_among(ending, " s S m d re ve ll ")) return apostrophe.size() + letters;
        if (ending == "t" && stem[stem.size() - apostrophe.size() - 1] == 'n') return apostrophe.size() + 2;
      }
    }
    return 0;
  }

  // Splits what was peeled from a word's end: marks, runs of dots, and short forms.
  template <class Take>
  void split_tail(Text tail, Take take) const {
    for (size_t size; !tail.empty(); tail.remove_prefix(size)) {
      size = tail[0] == '.' ? leading(tail, '.') : first(tail).size;
      if (tail[0] == 'n') size += first(tail.substr(1)).size;
      while (tail[0] != '.' && first(tail.substr(size)).traits & kLetter && tail[size] != 'n')
        size += first(tail.substr(size)).size;
      take(tail.substr(0, size));
    }
  }

  template <class Take>
  void split_core(Text core, Take take) const {
    size_t start = 0;
    Character previous{};
    for (size_t at = is_address(core) ? core.size() : 0; at < core.size();) {
      const Character here = first(core.substr(at));
      const size_t size = at && !(here.traits & kLetter) ? infix_size(previous, here, core.substr(at)) : 0;
      if (size) {
        if (at > start) take(core.substr(start, at - start));
        take(core.substr(at, size));
        start = at + size;
      }
      previous = here, at += size ? size : here.size;
    }
    if (start < core.size()) take(core.substr(start));
  }

  size_t infix_size(Character previous, Character here, Text rest) const {
    if (starts_with(rest, "..")) return leading(rest, '.');
    if (here.traits & kIcon || here.code == U'…') return here.size;
    const size_t size = here.code == '-' ? leading(rest.substr(0, 3), '-') : here.size;
    const Character next = first(rest.substr(size));
    const bool in_number = is_digit(previous.code), before_letter = next.traits & kLetter;
    if (in_number && has("+-*^", rest.substr(0, 1)) && (is_digit(next.code) || size > 1)) return 1;
    switch (here.code) {
      case '.': return previous.traits & (kLower | kQuote) && next.traits & (kUpper | kQuote);
      case ',': return previous.traits & kLetter && before_letter;
      case '-': case U'–': case U'—': case '~': case ':': case '<': case '>': case '=': case '/':
        return (previous.traits & kLetter || in_number) && before_letter ? size : 0;
      default: return 0;
    }
  }

  // Whether it starts as a URL or an e-mail address does, which are not cut.
  bool is_address(Text core) const {
    if (!has(core, ".")) return false;
    if (const size_t scheme = core.find("://"); scheme != Text::npos) core.remove_prefix(scheme + 3);
    const Text host = core.substr(0, core.find_first_of("/?#"));
    const size_t dot = host.rfind('.');
    if (dot == Text::npos || has(host, "..")) return false;
    const Word ending = stretch_at(host.substr(dot + 1, host.find(':', dot) - dot - 1));
    return dot && ending.characters > 1 && ending.all & kLower;
  }

  const uint16_t* traits_;
};

}  // namespace tokenbeam::quality
