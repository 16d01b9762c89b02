// `BertNormalizer` as a table, which wordpiece.py builds: what each character becomes, and how that splits.
#pragma once

#include <stdexcept>
#include <vector>

#include "../../native/buffer.h"
#include "../../native/bytes.h"
#include "characters.h"

namespace tokenbeam {

struct Letter {
  enum Kind : uint32_t { kInWord, kSpace, kPunctuation, kChinese, kStripped, kSeveral };

  uint32_t code : 21;      // for kSeveral, where in the table they start
  uint32_t combining : 8;  // for kSeveral, how many there are
  uint32_t kind : 3;
};

class BertLetters {
 public:
  // A `Letter` for each code point, and then those that kSeveral points to.
  explicit BertLetters(std::string_view table) : letters_(table.size() / sizeof(Letter)) {
    if (letters_.size() < kCodePoints) throw std::invalid_argument("the table of letters is incomplete");
    std::memcpy(letters_.data(), table.data(), letters_.size() * sizeof(Letter));
  }

  // The first and the end of what a character becomes.
  std::pair<const Letter*, const Letter*> of(uint32_t code) const {
    const Letter* const own = &letters_[code];
    if (own->kind != Letter::kSeveral) return {own, own + 1};
    return {letters_.data() + own->code, letters_.data() + own->code + own->combining};
  }

  // Stripping accents decomposes the text, and so also sorts the marks that it keeps.
  void spell(std::string_view text, Buffer<Letter>& out) const {
    out.clear();
    uint32_t marks = 0;
    for (const uint8_t *at = bytes_of(text), *const end = at + text.size(); at < end;) {
      const Char next = decode(at, end);
      for (auto [letter, last] = of(next.code); letter < last; ++letter) {
        out.push(*letter);
        marks |= letter->combining;
      }
      at += next.size;
    }
    for (Letter* first = out.data(); marks && first < out.end(); ++first) {
      Letter* const last = std::find_if(first, out.end(), [](Letter letter) { return !letter.combining; });
      if (last - first > 1) std::stable_sort(first, last, [](Letter a, Letter b) { return a.combining < b.combining; });
      if ((first = last) == out.end()) break;
    }
  }

  void normalize(std::string_view text, Buffer<uint8_t>& out) const {
    Buffer<Letter> letters;
    spell(text, letters);
    for (const Letter* letter = letters.data(); letter < letters.end(); ++letter) {
      if (letter->kind == Letter::kChinese) out.push(' ');
      if (letter->kind != Letter::kStripped) out.end_at(encode(letter->code, out.room(4)));
      if (letter->kind == Letter::kChinese) out.push(' ');
    }
  }

 private:
  std::vector<Letter> letters_;
};

}  // namespace tokenbeam
