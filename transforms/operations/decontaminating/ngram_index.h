// Finds the n-grams of evaluation items in documents. It never changes once it is built, so threads can share it.
//
// Reading memory at random costs more than all the rest, so a document's n-grams are tested in groups. Six neighbouring
// 13-grams have 8 words in common, their core. A Bloom filter holds every run of 8 words in the items, so one look at
// it clears nearly every group. The n-grams of the other groups are looked up in a table of places in the items' text,
// and compared with that text. A hash alone never makes a match.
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
      : group_(std::clamp<size_t>(n / 2, 1, 8)),
        ngram_(n),
        core_(n - group_ + 1),
        text_(view(items.data, items.offsets[items.count])),
        word_count_(count_words(text_)),
        filter_size_(word_count_ / 4 + 1),
        table_size_(word_count_ + std::min(word_count_, kMostSpareSlots) + 1),
        filter_(filter_size_),
        table_(table_size_) {
    if (text_.size() > size_t(1) << kPlaceBits) throw std::length_error("the items are too large for an index");
    NgramWindow window(n);
    const int64_t* item_end = items.offsets;
    for (size_t at = 0; at < text_.size(); at += kSliceBytes) {
      window.words.append(items.data + at, std::min(text_.size() - at, kSliceBytes));
      window.advance();
      add(window, item_end);
    }
  }

  // For each document that has any, its first n-gram that an item has, at the first place where an item has it.
  std::vector<NgramMatch> find(const WordFolder& folder, const Strings& documents) const {
    std::vector<NgramMatch> matches;
    NgramWindow window(ngram_.words);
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
  static constexpr size_t kAhead = 16;  // how far prefetching leads
  // A half-empty table is quicker to fill, but for the largest ones memory matters more.
  static constexpr size_t kMostSpareSlots = 5 << 20;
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

  // The window runs over all items. `item_end` follows it through their offsets.
  void add(const NgramWindow& window, const int64_t*& item_end) {
    const size_t count = window.size(), cores = count ? count + group_ - 1 : 0;
    for (size_t i = 0; i < cores; ++i) {
      if (i + kAhead < cores) __builtin_prefetch(&filter_word(window.hash(i + kAhead, core_)));
      filter_word(window.hash(i, core_)) |= filter_bits(window.hash(i, core_));
      if (i + kAhead < count) __builtin_prefetch(&table_[scaled(window.hash(i + kAhead, ngram_), table_size_)]);
      if (i >= count) continue;
      const size_t offset = window.offset(i);
      while (size_t(*item_end) <= offset) ++item_end;
      if (offset + window.text(i).size() > size_t(*item_end)) continue;
      const uint64_t hash = window.hash(i, ngram_);
      if (uint32_t& slot = slot_for(hash, window.text(i)); !slot) slot = tag(hash) | (offset + 1);
    }
  }

  std::optional<NgramMatch> first_match(const NgramWindow& window, size_t row) const {
    const size_t count = window.size();
    const auto core_of = [&](size_t first) { return window.hash(first + group_ - 1, core_); };
    for (size_t first = 0; first < count; first += group_) __builtin_prefetch(&filter_word(core_of(first)));
    for (size_t first = 0; first < count; first += group_) {
      if (filter_bits(core_of(first)) & ~filter_word(core_of(first))) continue;
      for (size_t i = first; i < std::min(first + group_, count); ++i)
        if (const uint32_t slot = slot_for(window.hash(i, ngram_), window.text(i)))
          return NgramMatch{row, (slot & kPlaceMask) - 1, window.text(i).size()};
    }
    return std::nullopt;
  }

  size_t group_;
  RunLength ngram_, core_;
  std::string_view text_;
  size_t word_count_, filter_size_, table_size_;
  Pages<uint64_t> filter_;
  Pages<uint32_t> table_;
};

}  // namespace tokenbeam
