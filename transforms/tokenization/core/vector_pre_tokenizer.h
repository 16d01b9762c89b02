// Pre-tokenizes by masks: classifies blocks of 64 bytes, then derives the word starts of four blocks at a time.
//
// The masks decide the common cases. Each rare one (a contraction, a wide space or digit, a blank line with spaces in
// it) is marked as doubtful, and the scalar pre-tokenizer redoes the words there. The invariant that makes this exact:
// the masks can be wrong only from a doubtful byte up to the next start on which both pre-tokenizers agree.
#pragma once

#include "../../native/buffer.h"
#include "scalar_pre_tokenizer.h"
#include "word_ops.h"

#ifdef TOKENBEAM_VECTOR
BEGIN_VECTOR_CODE
namespace tokenbeam {

// The masks of four consecutive blocks.
using Masks [[gnu::vector_size(32)]] = uint64_t;

// Every byte of a character has the character's classes.
template <class Mask>
struct Classes {
  Mask letter, number, space, symbol;  // disjoint; none is set past the end of the text
  Mask wide, continuation;             // all bytes of multi-byte characters; all but their first
  Mask blank, apostrophe;
  Mask newline;                       // not for GPT-2
  Mask slash, upper, caseless, mark;  // only for o200k
};
using Blocks = Classes<Masks>;

inline bool any(Masks masks) { return masks[0] | masks[1] | masks[2] | masks[3]; }
// For each block the mask of the one before, given the four that came last.
inline Masks preceding(Masks masks, Masks last) { return Masks{last[3], masks[0], masks[1], masks[2]}; }
inline Masks inline_space(const Blocks& blocks) { return blocks.space & ~blocks.newline; }

// Bit i tells about byte i - 1, or about byte i + 1.
inline Masks behind(Masks mask, Masks earlier) { return mask << 1 | earlier >> 63; }
inline Masks ahead(Masks mask, Masks later) { return mask >> 1 | later << 63; }

// Within each block, the runs that begin at a seed; the runs that end at one.
inline Masks fill_forward(Masks seeds, Masks runs) { return (((seeds & runs) + runs) ^ runs) & runs; }
inline Masks fill_backward(Masks seeds, Masks runs) {
  seeds &= runs;
  for (int step = 1; step < 64; step *= 2) {
    seeds |= seeds >> step & runs;
    runs &= runs >> step;
  }
  return seeds;
}

template <Pattern P>
class VectorPreTokenizer {
 public:
  // 64 bytes past the end of `text` must be readable.
  VectorPreTokenizer(const uint8_t* flags, const uint8_t* text, size_t size)
      : flags_(flags), text_(text), size_(size) {}

  // Sets a bit in `starts` for each word start and for the end. Both arrays have size / 64 + 4 items.
  void pre_tokenize(uint64_t* starts, uint64_t* doubts) {
    const size_t blocks = size_ / 64 + 1;
    Masks any_doubt{};
    for (size_t first = 0; first < blocks; first += kStretch) {
      classify(first, std::min(first + kStretch + 1, blocks));
      for (size_t row = 0; row < std::min(kStretch, blocks - first); row += 4) {
        const Blocks before = four_rows(row), here = four_rows(row + 1), after = four_rows(row + 2);
        Masks doubt = (here.space | here.number) & here.wide & ~here.continuation;
        const Masks found =
            is_gpt2(P) ? gpt2_starts(before, here, after, doubt) : modern_starts(before, here, after, doubt);
        std::memcpy(starts + first + row, &found, sizeof found);
        std::memcpy(doubts + first + row, &doubt, sizeof doubt);
        any_doubt |= doubt;
      }
    }
    starts[0] |= 1;
    starts[size_ / 64] |= uint64_t{1} << size_ % 64;
    if (any(any_doubt)) settle(starts, doubts, blocks);
  }

 private:
  // The processor's own prefetching stops at each page.
  static constexpr size_t kFetchAheadBytes = 4096;
  // A stretch of blocks is classified with one more on either side, and empty ones may follow.
  static constexpr size_t kStretch = 64, kRows = kStretch + 2 + 4;
  // The pattern uses so many of the classes, from the first on.
  static constexpr size_t kClasses = is_gpt2(P) ? 8 : P == Pattern::kO200k ? 13 : 9;

  [[gnu::always_inline]] Blocks four_rows(size_t first) const {
    Blocks blocks;
#pragma GCC unroll 16
    for (size_t n = 0; n < kClasses; ++n) {
      const uint64_t* const rows = reinterpret_cast<const uint64_t*>(&rows_) + n * kRows + first;
      reinterpret_cast<Masks*>(&blocks)[n] = Masks{rows[0], rows[1], rows[2], rows[3]};
    }
    return blocks;
  }

  // Fills the rows, from the block before `first`, if there is one, up to `last`.
  void classify(size_t first, size_t last) {
    auto& to = rows_;
    const size_t end = last - first + 1, begin = first == 0;
    const uint8_t* const text = text_ + (first + begin - 1) * 64;
    uint64_t any_wide = 0;
    for (size_t row = begin; row < end; ++row) {
      __builtin_prefetch(text + (row - begin) * 64 + kFetchAheadBytes);
      const Bytes64 bytes(text + (row - begin) * 64);
      if (P == Pattern::kO200k) {
        to.letter[row] = bytes.between('a', 'z') | (to.upper[row] = bytes.between('A', 'Z'));
        to.slash[row] = bytes.equal('/');
        to.caseless[row] = to.mark[row] = 0;
      } else {
        to.letter[row] = bytes.with(0x20).between('a', 'z');
      }
      to.number[row] = bytes.between('0', '9');
      to.space[row] = bytes.between('\t', '\r') | (to.blank[row] = bytes.equal(' '));
      to.apostrophe[row] = bytes.equal('\'');
      if (!is_gpt2(P)) to.newline[row] = bytes.equal('\n') | bytes.equal('\r');
      to.symbol[row] = ~(to.letter[row] | to.number[row] | to.space[row]);
      to.continuation[row] = 0;
      any_wide |= to.wide[row] = bytes.having<0x80>();
    }
    if (any_wide) classify_wide(text, begin, end);
    const uint64_t in_text = within(~uint64_t{0}, size_ - (last - 1) * 64);
    for (size_t n = 0; n < kClasses; ++n) {
      uint64_t* const masks = reinterpret_cast<uint64_t*>(&rows_) + n * kRows;
      if (begin) masks[0] = 0;
      masks[end - 1] &= in_text;
      std::fill_n(masks + end, 4, 0);
    }
  }

  // Writes each wide character's flags over four bytes, where the next character overwrites the excess.
  void classify_wide(const uint8_t* text, size_t begin, size_t end) {
    auto& to = rows_;
    uint32_t leads[kRows * 64], *leads_end = leads;
    uint8_t wide_rows[kRows], spread[kRows * 64];
    size_t count = 0;
    for (size_t row = begin; row < end; ++row) wide_rows[count] = row, count += to.wide[row] != 0;
    for (size_t i = 0; i < count; ++i) {
      const size_t row = wide_rows[i], at = (row - begin) * 64;
      to.continuation[row] = to.wide[row] & ~Bytes64(text + at).having<0x40>();
      leads_end = VectorOps::list_bits(to.wide[row] & ~to.continuation[row], at, leads_end);
      std::memset(spread + at, 0, 64);
    }
    for (const uint32_t* lead = leads; lead < leads_end; ++lead) {
      const uint8_t* const at = text + *lead;
      const uint32_t repeated = flags_[decode(at, at + 4).code] * 0x01010101u;
      std::memcpy(spread + *lead, &repeated, 4);
    }
    for (size_t i = 0; i < count; ++i) {
      const size_t row = wide_rows[i];
      const uint64_t wide = to.wide[row];
      const Bytes64 flags(spread + (row - begin) * 64);
      to.letter[row] |= flags.having<kLetter>() & wide;
      to.number[row] |= flags.having<kNumber>() & wide;
      to.space[row] |= flags.having<kSpace>() & wide;
      if (P == Pattern::kO200k) {
        to.upper[row] |= flags.having<kUpper>() & wide;
        to.caseless[row] = flags.having<kCaseless>() & wide;
        to.letter[row] |= to.mark[row] = flags.having<kMark>() & wide;
      }
      to.symbol[row] = ~(to.letter[row] | to.number[row] | to.space[row]);
    }
  }

  [[gnu::always_inline]] Masks gpt2_starts(const Blocks& before, const Blocks& here, const Blocks& after,
                                           Masks& doubt) {
    const Masks not_led = ~behind(here.blank, before.blank);
    Masks starts = (here.letter & ~behind(here.letter, before.letter) & not_led) |
                   (here.symbol & ~behind(here.symbol, before.symbol) & not_led) |
                   (here.space & ~behind(here.space, before.space)) |
                   (here.space & ahead(here.letter | here.symbol, after.letter | after.symbol));
    if (P == Pattern::kGpt2LoneDigits) {
      starts |= here.number;
    } else {
      starts |= (here.number & ~behind(here.number, before.number) & not_led) |
                (here.space & ahead(here.number, after.number));
    }
    doubt |= here.apostrophe & starts & ahead(here.letter, after.letter);
    return starts & ~here.continuation;
  }

  [[gnu::always_inline]] Masks modern_starts(const Blocks& before, const Blocks& here, const Blocks& after,
                                             Masks& doubt) {
    const Masks after_symbol = behind(here.symbol, before.symbol), after_letter = behind(here.letter, before.letter);
    const Masks symbol_starts = here.symbol & ~after_symbol & ~behind(here.blank, before.blank);
    const Masks spaces = inline_space(here);

    // A symbol that starts a word takes the letters after it, as does any space but a line end.
    const Masks in_block = symbol_starts | fill_forward(symbol_starts << 1, here.continuation);
    const Masks earlier_symbol = preceding(in_block, first_symbol_);
    first_symbol_ = in_block;
    const Masks first_symbol = in_block | fill_forward(earlier_symbol >> 63, here.continuation);
    const Masks led = behind(first_symbol | spaces, earlier_symbol | inline_space(before));
    Masks starts = symbol_starts | (here.letter & ~after_letter & ~led) | number_starts(before, here);

    // Line ends right after symbols belong to the symbols.
    Masks taken = fill_forward(after_symbol, here.newline), after_taken;
    while (any(here.newline & ~taken & (after_taken = behind(taken, preceding(taken, taken_newlines_))))) {
      taken = fill_forward(after_symbol | (after_taken & 1), here.newline);
    }
    taken_newlines_ = taken;
    const Masks indents = spaces & behind(here.newline, before.newline);
    starts |= (here.space & ~taken & ~behind(here.space, before.space)) | indents |
              (spaces & ahead(here.letter | here.number | here.symbol, after.letter | after.number | after.symbol));
    const Masks blank_ends = fill_forward(indents, spaces) & ahead(here.newline, leads_to_newline(after));
    if (__builtin_expect(any(blank_ends), false)) doubt |= indents & fill_backward(blank_ends, spaces);

    const Masks before_letter = ahead(here.letter, after.letter);
    if (P == Pattern::kO200k) {
      starts |= here.upper & after_letter & ~behind(here.upper, before.upper);
      doubt |= (here.apostrophe & after_letter & before_letter) | (here.mark & ~after_letter) |
               (here.upper & behind(here.caseless, before.caseless)) | (here.slash & after_taken);
    } else {
      doubt |= here.apostrophe & symbol_starts & before_letter;
    }
    return starts & ~here.continuation;
  }

  // Whether a block's first inline spaces, if it has any, run into a line end or so far that it cannot tell.
  static Masks leads_to_newline(const Blocks& blocks) {
    const Masks run_end = inline_space(blocks) + 1;
    return Masks((run_end == 0) | ((run_end & ~inline_space(blocks) & blocks.newline) != 0));
  }

  [[gnu::always_inline]] Masks number_starts(const Blocks& before, const Blocks& here) {
    if (P == Pattern::kQwen) return here.number;
    const Masks second = here.number & behind(here.number, before.number);
    const Masks fourth = second & (here.number << 2 | before.number >> 62) & (here.number << 3 | before.number >> 61);
    Masks starts = here.number & ~second, next;
    do {
      next = (starts << 3 | preceding(starts, number_starts_) >> 61) & fourth & ~starts;
      starts |= next;
    } while (any(next));
    return number_starts_ = starts;
  }

  [[gnu::noinline]] void settle(uint64_t* starts, const uint64_t* doubts, size_t blocks) const {
    const ScalarPreTokenizer<P> scalar(flags_, text_ + size_);
    size_t settled = 0;
    for (size_t block = 0; block < blocks; ++block) {
      for (uint64_t bits = doubts[block]; bits; bits &= bits - 1) {
        const size_t doubt = block * 64 + VectorOps::lowest_bit(bits);
        if (doubt < settled) continue;
        size_t at = start_before(starts, doubt);
        for (bool agreed = false; at <= doubt || !agreed;) {
          const size_t end = scalar.word_end(text_ + at) - text_;
          while (++at < end) starts[at / 64] &= ~(uint64_t{1} << at % 64);
          agreed = starts[at / 64] >> at % 64 & 1;
          starts[at / 64] |= uint64_t{1} << at % 64;
        }
        settled = at;
      }
    }
  }

  static size_t start_before(const uint64_t* starts, size_t at) {
    if (at == 0) return 0;
    size_t block = at / 64;
    uint64_t earlier = starts[block] & ((uint64_t{1} << at % 64) - 1);
    while (!earlier) earlier = starts[--block];
    return block * 64 + 63 - __builtin_clzll(earlier);
  }

  const uint8_t* flags_;
  const uint8_t* text_;
  size_t size_;
  Classes<uint64_t[kRows]> rows_;
  // Carried from the blocks before.
  Masks first_symbol_{}, taken_newlines_{}, number_starts_{};
};

}  // namespace tokenbeam
END_VECTOR_CODE
#endif
