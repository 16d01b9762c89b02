// The n-grams of folded text that arrives in slices, and the hashes of their words.
#pragma once

#include "transforms/native/buffer.h"
#include "transforms/native/bytes.h"
#include "word_blocks.h"

namespace tokenbeam {

// With w for the words' hashes, sums[i] = sums[i - 1] * B + w[i - 1]. The k words from i on then have the hash
// sums[i + k] - sums[i] * B^k, which costs the same for any k.
struct RunLength {
  explicit RunLength(size_t words) : words(words) {
    for (size_t i = 0; i < words; ++i) power *= kOddA;
  }
  size_t words;
  uint64_t power = 1;
};

class NgramWindow {
 public:
  explicit NgramWindow(size_t n) : n_(n) { restart(); }

  // Append to this, and then call `advance`.
  Buffer<uint8_t> words;

  void restart() {
    words.clear(), starts_.clear(), sums_.clear();
    starts_.push(0), sums_.push(0);
    split_bytes_ = forgotten_bytes_ = 0;
  }

  // Moves on to the n-grams that the appended text completes.
  void advance() {
    forget(size());
    split();
  }

  // N-gram i starts at word i.
  size_t size() const { return sums_.size() - std::min(sums_.size(), n_); }
  uint64_t hash(size_t first_word, const RunLength& run) const {
    return fold_multiply(sums_[first_word + run.words] - sums_[first_word] * run.power, kOddB);
  }
  std::string_view text(size_t i) const { return view(words.data() + starts_[i], starts_[i + n_] - starts_[i]); }
  // In all that was appended since the restart.
  size_t offset(size_t i) const { return forgotten_bytes_ + starts_[i]; }

 private:
  static constexpr size_t kShortWord = 16;

  template <class T>
  static void remove_first(Buffer<T>& buffer, size_t count) {
    buffer.end_at(std::copy(buffer.data() + count, buffer.end(), buffer.data()));
  }

  void forget(size_t word_count) {
    if (!word_count) return;
    const size_t bytes = starts_[word_count];
    remove_first(words, bytes), remove_first(starts_, word_count), remove_first(sums_, word_count);
    for (size_t i = 0; i < starts_.size(); ++i) starts_[i] -= bytes;
    split_bytes_ -= bytes, forgotten_bytes_ += bytes;
  }

  void split() {
    words.room(kShortWord);  // which `hash_word` reads
    const uint8_t* text = words.data();
    size_t* next_start = starts_.room(words.size() - split_bytes_ + 1);
    size_t at = split_bytes_;
    const size_t end = words.size();
    if (has_vector_unit())
      for (; at + kBlockBytes <= end; at += kBlockBytes) next_start = split_block(text, at, next_start);
    for (; at < end; ++at) {
      *next_start = at + 1;
      next_start += text[at] == ' ';
    }
    starts_.end_at(next_start);
    split_bytes_ = words.size();

    uint64_t sum = sums_.back(), *next_sum = sums_.room(starts_.size());
    for (const size_t* start = &starts_[sums_.size() - 1]; start + 1 < next_start; ++start)
      *next_sum++ = sum = sum * kOddA + hash_word(text + start[0], start[1] - start[0] - 1);
    sums_.end_at(next_sum);
  }

  static uint64_t hash_word(const uint8_t* word, size_t size) {
    if (size > kShortWord) return hash_bytes(word, size);
    static constexpr uint64_t kOnesThenZeros[] = {~0ull, ~0ull, 0, 0};
    const uint8_t* mask = reinterpret_cast<const uint8_t*>(kOnesThenZeros) + kShortWord - size;
    return fold_multiply((load<uint64_t>(word) & load<uint64_t>(mask)) ^ kOddA,
                         (load<uint64_t>(word + 8) & load<uint64_t>(mask + 8)) ^ kOddB);
  }

  size_t n_, split_bytes_, forgotten_bytes_;
  Buffer<size_t> starts_;  // of each word, and of the one that is not yet complete
  Buffer<uint64_t> sums_;
};

}  // namespace tokenbeam
