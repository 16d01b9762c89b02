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
    uint64_t hash_and_rank;
    uint32_t result;
  };
  // The filter is the low half. The high half is chosen so that the whole, as a factor, sends the keys to free slots.
  using Bucket = uint32_t;

 public:
  // Of two rules for one pair, the later holds.
  explicit PairTable(const std::vector<MergeRule>& rules)
      : slot_count_(rules.size() + rules.size() / 5 + 16),
        bucket_count_(rules.size() / 3 + 1),
        buckets_(kMostGrowth * bucket_count_),
        slots_(slot_count_ + 1) {
    for (const MergeRule& rule : rules) {
      if (std::max({rule.left, rule.right, rule.result}) >= kNoSymbol || rule.rank >= kNoRank) {
        throw std::invalid_argument("the vocabulary has too many tokens or merges");
      }
    }
    // The hash is linear, so rules in a regular grid can crowd into a few of the buckets, at certain numbers of those.
    for (const size_t most = kMostGrowth * bucket_count_; !fill(rules);) {
      if ((bucket_count_ += bucket_count_ / 8 + 1) > most) throw std::invalid_argument("the merges cannot be indexed");
    }
  }

  // A look-up in three steps, so that other work can fill the waits for its bucket and for its slot.
  class Query {
   public:
    [[gnu::always_inline]] void ask(const PairTable& table, uint32_t left, uint32_t right) {
      hash_ = hash_of(left, right);
      __builtin_prefetch(&table.buckets_[table.bucket_of(hash_)]);
    }
    [[gnu::always_inline]] void locate(const PairTable& table) {
      const Bucket bucket = table.buckets_[table.bucket_of(hash_)];
      const size_t may_be_there = bucket >> filter_bit(hash_) & 1;
      slot_ = &table.slots_[(table.slot_of(hash_, bucket) + 1) & -may_be_there];
      __builtin_prefetch(slot_);
    }
    Merge answer() const {
      const uint64_t rank = slot_->hash_and_rank ^ hash_;  // larger than any rank if the hashes differ
      return {uint32_t(std::min<uint64_t>(rank, kNoRank)), slot_->result};
    }

   private:
    uint64_t hash_;
    const Slot* slot_;
  };

  Merge find(uint32_t left, uint32_t right) const {
    Query query;
    query.ask(*this, left, right);
    query.locate(*this);
    return query.answer();
  }

 private:
  static constexpr size_t kMostGrowth = 8;

  // No two pairs have the same hash, and its low bits are free for the rank.
  static uint64_t hash_of(uint32_t left, uint32_t right) {
    return left * (kOddA << (kRankBits + kSymbolBits)) + right * (kOddA << kRankBits);
  }
  static uint64_t hash_of(const MergeRule& rule) { return hash_of(rule.left, rule.right); }
  static uint32_t filter_bit(uint64_t hash) { return hash >> 44 & 15; }
  static size_t scaled(uint64_t hash, size_t count) { return __uint128_t{hash} * count >> 64; }
  size_t bucket_of(uint64_t hash) const { return scaled(hash, bucket_count_); }
  size_t slot_of(uint64_t hash, Bucket bucket) const {
    return scaled(((hash ^ hash >> 32) + kOddB) * bucket, slot_count_);
  }

  bool fill(const std::vector<MergeRule>& rules) {
    std::fill_n(slots_.data(), slot_count_ + 1, Slot{~uint64_t{0}, 0});
    std::vector<uint32_t> starts(bucket_count_ + 2);
    for (const MergeRule& rule : rules) ++starts[bucket_of(hash_of(rule)) + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<MergeRule> grouped(rules.size());
    for (const MergeRule& rule : rules) grouped[starts[bucket_of(hash_of(rule)) + 1]++] = rule;

    // Full buckets go first, while there is still room for them.
    std::vector<uint32_t> order(bucket_count_);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](uint32_t a, uint32_t b) { return starts[a + 1] - starts[a] > starts[b + 1] - starts[b]; });
    std::vector<bool> taken(slot_count_);
    return std::all_of(order.begin(), order.end(), [&](uint32_t bucket) {
      return place(bucket, grouped.data() + starts[bucket], grouped.data() + starts[bucket + 1], taken);
    });
  }

  bool place(uint32_t bucket, MergeRule* first, MergeRule* last, std::vector<bool>& taken) {
    if (last - first > 1) {
      std::reverse(first, last);
      std::stable_sort(first, last, [](auto& a, auto& b) { return hash_of(a) < hash_of(b); });
      last = std::unique(first, last, [](auto& a, auto& b) { return hash_of(a) == hash_of(b); });
    }
    Bucket filter = 0;
    for (const MergeRule* rule = first; rule < last; ++rule) filter |= 1 << filter_bit(hash_of(*rule));
    for (uint32_t pilot = 0; pilot <= UINT16_MAX; ++pilot) {
      buckets_[bucket] = (pilot * 40503 + 1) << 16 | filter;
      const auto slot = [&](const MergeRule* rule) { return slot_of(hash_of(*rule), buckets_[bucket]); };
      const MergeRule* rule = first;
      for (; rule < last && !taken[slot(rule)]; ++rule) taken[slot(rule)] = true;
      if (rule == last) {
        for (rule = first; rule < last; ++rule) slots_[slot(rule) + 1] = {hash_of(*rule) | rule->rank, rule->result};
        return true;
      }
      while (rule > first) taken[slot(--rule)] = false;
    }
    return false;
  }

  size_t slot_count_, bucket_count_;
  Pages<Bucket> buckets_;
  Pages<Slot> slots_;  // the first stays empty
};

}  // namespace tokenbeam
