// Which two symbols merge, how early, and into what.
#pragma once

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "../../native/bytes.h"
#include "pages.h"

namespace tokenbeam {

// Ids and ranks are packed into one word together, which bounds both.
constexpr uint32_t kSymbolBits = 21, kRankBits = 22;
constexpr uint32_t kNoSymbol = (1u << kSymbolBits) - 1, kNoRank = (1u << kRankBits) - 1;

struct MergeRule {
  uint32_t left, right, rank, result;
};

struct Merge {
  uint32_t rank, result;
};

// A perfect hash table: a look-up reads one small bucket and exactly one slot, and never branches.
// A bucket also has a filter of its keys, so that most pairs without a rule read one and the same empty slot.
class PairTable {
  struct [[gnu::packed]] Slot {
    uint64_t key_and_rank;
    uint32_t result;
  };
  struct Bucket {
    uint16_t pilot, filter;
  };

 public:
  // Of two rules for one pair, the later holds.
  explicit PairTable(const std::vector<MergeRule>& rules)
      : slot_count_(rules.size() + rules.size() / 5 + 16),
        bucket_count_(rules.size() / 3 + 1),
        buckets_(bucket_count_),
        slots_(slot_count_ + 1) {
    std::fill_n(slots_.data(), slot_count_ + 1, Slot{~uint64_t{0}, 0});
    std::vector<uint32_t> starts(bucket_count_ + 2);
    for (const MergeRule& rule : rules) {
      if (std::max({rule.left, rule.right, rule.result}) >= kNoSymbol || rule.rank >= kNoRank) {
        throw std::invalid_argument("the vocabulary has too many tokens or merges");
      }
      ++starts[bucket_of(hash_of(key_of(rule))) + 2];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<MergeRule> grouped(rules.size());
    for (const MergeRule& rule : rules) grouped[starts[bucket_of(hash_of(key_of(rule))) + 1]++] = rule;

    // Full buckets go first, while there is still room for them.
    std::vector<uint32_t> order(bucket_count_);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](uint32_t a, uint32_t b) { return starts[a + 1] - starts[a] > starts[b + 1] - starts[b]; });
    std::vector<bool> taken(slot_count_);
    for (uint32_t bucket : order)
      place(bucket, grouped.data() + starts[bucket], grouped.data() + starts[bucket + 1], taken);
  }

  // A look-up in three steps, so that other work can fill the waits for its bucket and for its slot.
  class Query {
   public:
    [[gnu::always_inline]] void ask(const PairTable& table, uint32_t left, uint32_t right) {
      key_ = key_of(left, right);
      __builtin_prefetch(&table.buckets_[table.bucket_of(hash_of(key_))]);
    }
    [[gnu::always_inline]] void locate(const PairTable& table) {
      const uint64_t hash = hash_of(key_);
      const Bucket bucket = table.buckets_[table.bucket_of(hash)];
      const size_t may_be_there = bucket.filter >> filter_bit(hash) & 1;
      slot_ = &table.slots_[(table.slot_of(hash, bucket.pilot) + 1) & -may_be_there];
      __builtin_prefetch(slot_);
    }
    Merge answer() const {
      const uint64_t rank = slot_->key_and_rank ^ key_ << kRankBits;  // larger than any rank if the keys differ
      return {uint32_t(std::min<uint64_t>(rank, kNoRank)), slot_->result};
    }

   private:
    uint64_t key_;
    const Slot* slot_;
  };

  Merge find(uint32_t left, uint32_t right) const {
    Query query;
    query.ask(*this, left, right);
    query.locate(*this);
    return query.answer();
  }

  // Calls `found(i, merge)` for each symbol and the next.
  template <class Found>
  void find_neighbours(const uint32_t* symbols, uint32_t count, Found found) const {
    constexpr uint32_t kAtOnce = 64;
    Query queries[kAtOnce];
    for (uint32_t first = 0; first + 1 < count; first += kAtOnce) {
      const uint32_t asked = std::min(kAtOnce, count - 1 - first);
      for (uint32_t i = 0; i < asked; ++i) queries[i].ask(*this, symbols[first + i], symbols[first + i + 1]);
      for (uint32_t i = 0; i < asked; ++i) queries[i].locate(*this);
      for (uint32_t i = 0; i < asked; ++i) found(first + i, queries[i].answer());
    }
  }

 private:
  static uint64_t key_of(uint32_t left, uint32_t right) { return uint64_t{left} << kSymbolBits | right; }
  static uint64_t key_of(const MergeRule& rule) { return key_of(rule.left, rule.right); }
  static uint64_t hash_of(uint64_t key) { return key * kOddA; }
  static uint32_t filter_bit(uint64_t hash) { return hash >> 32 & 15; }
  size_t bucket_of(uint64_t hash) const { return (hash >> 32) * bucket_count_ >> 32; }
  size_t slot_of(uint64_t hash, uint16_t pilot) const { return ((hash ^ pilot) * kOddB >> 32) * slot_count_ >> 32; }

  void place(uint32_t bucket, MergeRule* first, MergeRule* last, std::vector<bool>& taken) {
    if (last - first > 1) {
      std::reverse(first, last);
      std::stable_sort(first, last, [](auto& a, auto& b) { return key_of(a) < key_of(b); });
      last = std::unique(first, last, [](auto& a, auto& b) { return key_of(a) == key_of(b); });
    }
    for (uint32_t pilot = 0; pilot <= UINT16_MAX; ++pilot) {
      const auto slot = [&](const MergeRule* rule) { return slot_of(hash_of(key_of(*rule)), pilot); };
      const MergeRule* rule = first;
      for (; rule < last && !taken[slot(rule)]; ++rule) taken[slot(rule)] = true;
      if (rule == last) {
        for (rule = first; rule < last; ++rule) {
          slots_[slot(rule) + 1] = {key_of(*rule) << kRankBits | rule->rank, rule->result};
          buckets_[bucket].filter |= 1 << filter_bit(hash_of(key_of(*rule)));
        }
        buckets_[bucket].pilot = pilot;
        return;
      }
      while (rule > first) taken[slot(--rule)] = false;
    }
    throw std::invalid_argument("the merges cannot be indexed");
  }

  size_t slot_count_, bucket_count_;
  Pages<Bucket> buckets_;
  Pages<Slot> slots_;  // the first stays empty
};

}  // namespace tokenbeam
