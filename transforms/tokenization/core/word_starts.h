// Where the words of a text start, as a bit for each byte.
#pragma once

#include "../../native/buffer.h"
#include "classify.h"
#include "vector_pre_tokenizer.h"

namespace tokenbeam {

// Kernels read this far past the end of a text.
constexpr size_t kTextPadding = 80;

inline std::string_view with_padding(Buffer<uint8_t>& text) {
  std::memset(text.room(kTextPadding), 0, kTextPadding);
  return view(text.data(), text.size());
}

// Consecutive words: word i is text[bounds[i], bounds[i + 1]). Eight empty words follow the last.
struct Words {
  const uint8_t* text;
  const uint32_t* bounds;
  size_t count;

  const uint8_t* start(size_t word) const { return text + bounds[word]; }
  uint32_t size(size_t word) const { return bounds[word + 1] - bounds[word]; }
};

class WordStarts {
 public:
  // A group is large enough to hide the waits of its look-ups, and small enough to stay in the processor's cache.
  static constexpr size_t kGroupBlocks = 128;
  static constexpr size_t kMaxGroup = kGroupBlocks * 64;

  explicit WordStarts(bool vector) : vector_(vector && has_vector_unit()) {}
  bool vector() const { return vector_; }

  // Makes the text one word, to be cut further by `mark` or `mark_blocks`.
  void reset(size_t size) {
    uint64_t* const masks = make_room(size);
    std::fill_n(masks, blocks_, 0);
    mark(0);
    mark(size);
  }
  void mark(size_t at) { masks_[at / 64] |= uint64_t{1} << at % 64; }
  // `starts_in(at)` gives the mask of the block that begins there.
  template <class StartsIn>
  void mark_blocks(size_t size, StartsIn starts_in) {
    uint64_t* const masks = masks_.data();
    for (size_t at = 0; at < size; at += 64) masks[at / 64] |= within(starts_in(at), size - at);
  }

  void pre_tokenize(Pattern pattern, const uint8_t* flags, const uint8_t* text, size_t size) {
    switch (pattern) {
      case Pattern::kGpt2: return pre_tokenize<Pattern::kGpt2>(flags, text, size);
      case Pattern::kGpt2LoneDigits: return pre_tokenize<Pattern::kGpt2LoneDigits>(flags, text, size);
      case Pattern::kLlama3: return pre_tokenize<Pattern::kLlama3>(flags, text, size);
      case Pattern::kCl100k: return pre_tokenize<Pattern::kCl100k>(flags, text, size);
      case Pattern::kQwen: return pre_tokenize<Pattern::kQwen>(flags, text, size);
      case Pattern::kO200k: return pre_tokenize<Pattern::kO200k>(flags, text, size);
    }
  }

  template <class Consume>
  void for_each_group(const uint8_t* text, Consume consume) {
    uint32_t* end = bounds_;
    for (size_t first = 0; first < blocks_; first += kGroupBlocks) {
      end = list_bits(first, std::min(blocks_, first + kGroupBlocks), end);
      if (end - bounds_ < 2) continue;
      std::fill_n(end, 8, end[-1]);
      consume(Words{text, bounds_, size_t(end - bounds_ - 1)});
      bounds_[0] = end[-1];
      end = bounds_ + 1;
    }
  }

 private:
  uint64_t* make_room(size_t size) {
    blocks_ = size / 64 + 1;
    return masks_.room(2 * (blocks_ + 3));  // the vector pre-tokenizer writes four at a time, and its doubts too
  }

  template <Pattern P>
  void pre_tokenize(const uint8_t* flags, const uint8_t* text, size_t size) {
#ifdef TOKENBEAM_VECTOR
    if (vector_) {
      uint64_t* masks = make_room(size);
      VectorPreTokenizer<P>(flags, text, size).pre_tokenize(masks, masks + blocks_ + 3);
      if (P == Pattern::kCl100k) join_final_spaces(flags, text, size);
      return;
    }
#endif
    reset(size);
    const ScalarPreTokenizer<P> scalar(flags, text + size);
    for (const uint8_t* at = text; at < text + size; at = scalar.word_end(at)) mark(at - text);
  }

  void join_final_spaces(const uint8_t* flags, const uint8_t* text, size_t size) {
    const uint8_t *const end = text + size, *run = end;
    while (run > text && (flags[decode(step_back(text, run), end).code] & kSpace)) run = step_back(text, run);
    bool word_open = false;
    for (size_t at = run - text; at < size; ++at) {
      const uint64_t bit = uint64_t{1} << at % 64;
      if (word_open) masks_[at / 64] &= ~bit;
      word_open |= (masks_[at / 64] & bit) != 0;
    }
  }

  uint32_t* list_bits(size_t first, size_t last, uint32_t* out) const {
    return with_ops(vector_, [=, masks = masks_.data()](auto ops) mutable {
      for (size_t block = first; block < last; ++block) out = ops.list_bits(masks[block], block * 64, out);
      return out;
    });
  }

  bool vector_;
  Buffer<uint64_t> masks_;
  size_t blocks_ = 0;
  uint32_t bounds_[kMaxGroup + 1 + 8];
};

}  // namespace tokenbeam
