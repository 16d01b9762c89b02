// Finds the n-grams of evaluation items in documents. It never changes once it is built, so threads can share it.
//
// A Bloom filter turns away nearly all n-grams at the cost of one prefetched word. The rest are looked up in a table
// of places in the items' text, and compared with that text. So a hash alone never makes a match.
#pragma once

#include <optional>
#include <stdexcept>
#include <vector>

#include "ngram_window.h"
#include "transforms/tokenization/core/pages.h"
#include "word_folder.h"

namespace tokenbeam {

struct NgramMatch {
  size_t row;
  size_t offset, size;  // in the items' text
};

class NgramIndex {
 public:
  static constexpr int kPlaceBits = 27;

  // The items are folded, and must outlive the index.
  NgramIndex(const Strings& items, size_t n)
      : n_(n),
        text_(view(items.data, items.offsets[items.count])),
        word_count_(std::count(text_.begin(), text_.end(), ' ')),
        filter_size_(word_count_ / 4 + 1),
        table_size_(word_count_ * 3 / 2 + 1),
        filter_(filter_size_),
        table_(table_size_) {
    if (text_.size() > size_t(1) << kPlaceBits) throw std::length_error("the items are too large for an index");
    NgramWindow window(n);
    for (size_t item = 0; item < items.count; ++item) add(items[item], items.offsets[item], window);
  }

  // For each document that has any, its first n-gram that an item has, at the first place where an item has it.
  std::vector<NgramMatch> find(const WordFolder& folder, const Strings& documents) const {
    std::vector<NgramMatch> matches;
    NgramWindow window(n_);
    for (size_t row = 0; row < documents.count; ++row) {
      window.restart();
      for (std::string_view text = documents.valid[row] ? documents[row] : ""; !text.empty();) {
        folder.fold_slice(text, window.words);
        window.advance();
        if (const std::optional<NgramMatch> match = first_match(window, row)) {
          matches.push_back(*match);
          break;
        }
      }
    }
    return matches;
  }

 private:
  static constexpr uint32_t kPlaceMask = (1u << kPlaceBits) - 1;

  static size_t scaled(uint64_t hash, size_t size) { return (hash >> 32) * size >> 32; }
  static uint32_t tag(uint64_t hash) { return uint32_t(hash) & ~kPlaceMask; }
  static uint64_t filter_bits(uint64_t hash) {
    return 1ull << (hash & 63) | 1ull << (hash >> 6 & 63) | 1ull << (hash >> 12 & 63) | 1ull << (hash >> 18 & 63);
  }
  uint64_t& filter_word(uint64_t hash) const { return filter_[scaled(hash, filter_size_)]; }

  // The n-gram's slot, or the empty one where it belongs. A slot holds a tag, and the offset plus one.
  uint32_t& slot_for(uint64_t hash, std::string_view ngram) const {
    for (size_t at = scaled(hash, table_size_);; at = at + 1 < table_size_ ? at + 1 : 0) {
      uint32_t& slot = table_[at];
      if (!slot || (tag(slot) == tag(hash) && text_.substr((slot & kPlaceMask) - 1, ngram.size()) == ngram))
        return slot;
    }
  }

  void add(std::string_view item, size_t offset, NgramWindow& window) {
    window.restart();
    for (size_t at = 0; at < item.size(); at += kSliceBytes) {
      window.words.append(bytes_of(item) + at, std::min(item.size() - at, kSliceBytes));
      window.advance();
      for (size_t i = 0; i < window.size(); ++i) {
        __builtin_prefetch(&filter_word(window.hash(i)));
        __builtin_prefetch(&table_[scaled(window.hash(i), table_size_)]);
      }
      for (size_t i = 0; i < window.size(); ++i) {
        const uint64_t hash = window.hash(i);
        filter_word(hash) |= filter_bits(hash);
        if (uint32_t& slot = slot_for(hash, window.text(i)); !slot) slot = tag(hash) | (offset + window.offset(i) + 1);
      }
    }
  }

  std::optional<NgramMatch> first_match(const NgramWindow& window, size_t row) const {
    for (size_t i = 0; i < window.size(); ++i) __builtin_prefetch(&filter_word(window.hash(i)));
    for (size_t i = 0; i < window.size(); ++i) {
      const uint64_t hash = window.hash(i);
      if (filter_bits(hash) & ~filter_word(hash)) continue;
      if (const uint32_t slot = slot_for(hash, window.text(i)))
        return NgramMatch{row, (slot & kPlaceMask) - 1, window.text(i).size()};
    }
    return std::nullopt;
  }

  size_t n_;
  std::string_view text_;
  size_t word_count_, filter_size_, table_size_;
  Pages<uint64_t> filter_;
  Pages<uint32_t> table_;
};

}  // namespace tokenbeam
