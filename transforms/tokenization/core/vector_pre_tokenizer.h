// Pre-tokenizes 64 bytes at a time: classify bytes into masks, then derive the word starts by shifts and logic.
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

// Every byte of a character has the character's classes.
struct Block {
  uint64_t letter, number, space, symbol;  // disjoint; none is set past the end of the text
  uint64_t blank, newline, apostrophe, slash;
  uint64_t upper, caseless, mark;
  uint64_t wide, continuation;  // all bytes of multi-byte characters; all but their first

  uint64_t inline_space() const { return space & ~newline; }
};

// Bit i tells about byte i - 1, or about byte i + 1.
inline uint64_t behind(uint64_t mask, uint64_t earlier) { return mask << 1 | earlier >> 63; }
inline uint64_t ahead(uint64_t mask, uint64_t later) { return mask >> 1 | later << 63; }

// The runs that begin at a seed; the runs that end at one.
inline uint64_t fill_forward(uint64_t seeds, uint64_t runs) { return (((seeds & runs) + runs) ^ runs) & runs; }
inline uint64_t fill_backward(uint64_t seeds, uint64_t runs) {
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

  // Sets a bit in `starts` for each word start and for the end. Both arrays have size / 64 + 1 items.
  void pre_tokenize(uint64_t* starts, uint64_t* doubts) {
    const size_t blocks = size_ / 64 + 1;
    Block before{}, here = classify(0);
    uint64_t any_doubt = 0;
    for (size_t i = 0; i < blocks; ++i) {
      __builtin_prefetch(text_ + i * 64 + kFetchAheadBytes);
      const Block after = i + 1 < blocks ? classify(i * 64 + 64) : Block{};
      uint64_t doubt = (here.space | here.number) & here.wide & ~here.continuation;
      starts[i] = is_gpt2(P) ? gpt2_starts(before, here, after, doubt) : modern_starts(before, here, after, doubt);
      any_doubt |= doubts[i] = doubt;
      before = here;
      here = after;
    }
    starts[0] |= 1;
    starts[size_ / 64] |= uint64_t{1} << size_ % 64;
    if (any_doubt) settle(starts, doubts, blocks);
  }

 private:
  // The processor's own prefetching stops at each page.
  static constexpr size_t kFetchAheadBytes = 2048;

  [[gnu::always_inline]] Block classify(size_t at) {
    const Bytes64 bytes(text_ + at);
    const uint64_t in_text = size_ - at >= 64 ? ~uint64_t{0} : (uint64_t{1} << (size_ - at)) - 1;
    Block block{};
    block.upper = bytes.between('A', 'Z') & in_text;
    block.letter = (bytes.between('a', 'z') & in_text) | block.upper;
    block.number = bytes.between('0', '9') & in_text;
    block.blank = bytes.equal(' ') & in_text;
    block.space = (bytes.between('\t', '\r') & in_text) | block.blank;
    block.apostrophe = bytes.equal('\'') & in_text;
    if (!is_gpt2(P)) block.newline = (bytes.equal('\n') | bytes.equal('\r')) & in_text;
    if (P == Pattern::kO200k) block.slash = bytes.equal('/') & in_text;
    block.wide = bytes.having<0x80>() & in_text;
    if (block.wide) {
      block.continuation = block.wide & ~bytes.having<0x40>();
      uint8_t spread[64 + 4] = {};
      spread_wide_flags(at, block.wide & ~block.continuation, spread);
      const Bytes64 flags(spread);
      block.letter |= flags.having<kLetter>() & block.wide;
      block.number |= flags.having<kNumber>() & block.wide;
      block.space |= flags.having<kSpace>() & block.wide;
      if (P == Pattern::kO200k) {
        block.upper |= flags.having<kUpper>() & block.wide;
        block.caseless = flags.having<kCaseless>() & block.wide;
        block.mark = flags.having<kMark>() & block.wide;
        block.letter |= block.mark;
      }
    }
    block.symbol = in_text & ~(block.letter | block.number | block.space);
    return block;
  }

  // Writes each wide character's flags over four bytes; the next character overwrites the excess.
  void spread_wide_flags(size_t at, uint64_t leads, uint8_t* spread) {
    uint32_t repeated = last_wide_flags_;
    std::memcpy(spread, &repeated, 4);
    for (; leads; leads &= leads - 1) {
      const uint32_t offset = VectorOps::lowest_bit(leads);
      const uint8_t* lead = text_ + at + offset;
      repeated = flags_[decode(lead, lead + 4).code] * 0x01010101u;
      std::memcpy(spread + offset, &repeated, 4);
    }
    last_wide_flags_ = repeated;
  }

  static uint64_t last_space_before(uint64_t Block::* kind, const Block& here, const Block& after) {
    return here.space & ahead(here.*kind, after.*kind);
  }

  [[gnu::always_inline]] uint64_t gpt2_starts(const Block& before, const Block& here, const Block& after,
                                              uint64_t& doubt) {
    const uint64_t not_led = ~behind(here.blank, before.blank);
    uint64_t starts = (here.letter & ~behind(here.letter, before.letter) & not_led) |
                      (here.symbol & ~behind(here.symbol, before.symbol) & not_led) |
                      (here.space & ~behind(here.space, before.space)) |
                      last_space_before(&Block::letter, here, after) | last_space_before(&Block::symbol, here, after);
    if (P == Pattern::kGpt2LoneDigits) {
      starts |= here.number & ~here.continuation;
    } else {
      starts |= (here.number & ~behind(here.number, before.number) & not_led) |
                last_space_before(&Block::number, here, after);
    }
    doubt |= here.apostrophe & starts & ahead(here.letter, after.letter);
    return starts & ~here.continuation;
  }

  [[gnu::always_inline]] uint64_t modern_starts(const Block& before, const Block& here, const Block& after,
                                                uint64_t& doubt) {
    const uint64_t after_symbol = behind(here.symbol, before.symbol), after_letter = behind(here.letter, before.letter);
    const uint64_t symbol_starts = here.symbol & ~after_symbol & ~behind(here.blank, before.blank);

    // A symbol that starts a word takes the letters after it, as does any space but a line end.
    const uint64_t first_symbol = symbol_starts | fill_forward(behind(symbol_starts, first_symbol_), here.continuation);
    const uint64_t led = behind(first_symbol | here.inline_space(), first_symbol_ | before.inline_space());
    first_symbol_ = first_symbol;
    uint64_t starts = symbol_starts | (here.letter & ~after_letter & ~led) | number_starts(before, here);

    // Line ends right after symbols belong to the symbols.
    const uint64_t taken = fill_forward(after_symbol | taken_newlines_ >> 63, here.newline);
    const uint64_t after_taken = behind(taken, taken_newlines_);
    taken_newlines_ = taken;
    const uint64_t indents = here.inline_space() & behind(here.newline, before.newline);
    starts |= (here.space & ~taken & ~behind(here.space, before.space)) | indents |
              (here.inline_space() &
               ahead(here.letter | here.number | here.symbol, after.letter | after.number | after.symbol));
    const uint64_t blank_ends = fill_forward(indents, here.inline_space()) & ahead(here.newline, leads_to_newline(after));
    if (__builtin_expect(blank_ends != 0, false)) doubt |= indents & fill_backward(blank_ends, here.inline_space());

    const uint64_t before_letter = ahead(here.letter, after.letter);
    if (P == Pattern::kO200k) {
      starts |= here.upper & after_letter & ~behind(here.upper, before.upper);
      doubt |= (here.apostrophe & after_letter & before_letter) | (here.mark & ~after_letter) |
               (here.upper & behind(here.caseless, before.caseless)) | (here.slash & after_taken);
    } else {
      doubt |= here.apostrophe & symbol_starts & before_letter;
    }
    return starts & ~here.continuation;
  }

  // Whether the block's first inline spaces, if it has any, run into a line end or so far that it cannot tell.
  static uint64_t leads_to_newline(const Block& block) {
    const uint64_t run_end = block.inline_space() + 1;
    return (run_end == 0) | ((run_end & ~block.inline_space() & block.newline) != 0);
  }

  uint64_t number_starts(const Block& before, const Block& here) {
    if (P == Pattern::kQwen) return here.number;
    const uint64_t second = here.number & behind(here.number, before.number);
    const uint64_t fourth =
        second & (here.number << 2 | before.number >> 62) & (here.number << 3 | before.number >> 61);
    uint64_t starts = (here.number & ~second) | (number_starts_ >> 61 & fourth);
    for (uint64_t next = starts << 3 & fourth; next; next = next << 3 & fourth) starts |= next;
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
  // Carried from the block before.
  uint32_t last_wide_flags_ = 0;
  uint64_t first_symbol_ = 0, taken_newlines_ = 0, number_starts_ = 0;
};

}  // namespace tokenbeam
END_VECTOR_CODE
#endif
