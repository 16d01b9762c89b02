// Characters of two or three bytes that merging can start from, which saves most merges in scripts other than Latin.
//
// Alone, such a character's bytes merge into one token. Inside a word they do the same, and all other merges are
// unchanged, unless a rule joins a neighbour to the part at one of the character's edges before that part is used up,
// or to the finished character before its last merge. Such rules are found at load, by the neighbouring byte.
#pragma once

#include <array>
#include <unordered_map>

#include "pair_table.h"

namespace tokenbeam {

class WholeCharacters {
 public:
  void assign(const Strings& tokens, const std::vector<MergeRule>& rules, const PairTable& pairs,
              const uint32_t* byte_ids) {
    Rivals before, after;
    for (const MergeRule& rule : rules) {
      const std::string_view left = tokens[rule.left], right = tokens[rule.right];
      if (left.empty() || right.empty()) continue;
      if (may_be_part(right)) before.add(rule.right, left.back(), rule.rank);
      if (may_be_part(left)) after.add(rule.left, right.front(), rule.rank);
    }
    for (uint32_t code = 0x80; code < kCodes; ++code) {
      uint8_t bytes[4];
      std::vector<uint32_t> parts(bytes, encode(code, bytes));
      for (uint32_t& part : parts) part = byte_ids[part];
      if (const Entry entry = merge_alone(parts, pairs, before, after); entry.symbol != kNoSymbol) {
        entry_of_[code] = entries_.size();
        entries_.push_back(entry);
      }
    }
  }

  // For the character in [at, stop) of the word [begin, end). kNoSymbol if it must start as bytes.
  uint32_t symbol_of(uint32_t code, const uint8_t* begin, const uint8_t* at, const uint8_t* stop,
                     const uint8_t* end) const {
    const Entry& entry = entries_[code < kCodes ? entry_of_[code] : 0];
    const bool contested =
        (at > begin && entry.before >> at[-1] % kClasses & 1) || (stop < end && entry.after >> *stop % kClasses & 1);
    return contested ? kNoSymbol : entry.symbol;
  }

 private:
  // Neighbouring bytes are told apart by their low six bits. Taking two for one only loses a short cut.
  static constexpr uint32_t kCodes = 1 << 16, kClasses = 64;

  struct Entry {
    uint64_t before = 0, after = 0;  // a bit for each class of neighbour that contests the character
    uint32_t symbol = kNoSymbol;
  };

  // For one side of each symbol, the first rank at which it merges with each class of neighbour.
  class Rivals {
   public:
    void add(uint32_t symbol, uint8_t neighbour, uint32_t rank) {
      const auto [found, is_new] = ranks_.try_emplace(symbol);
      if (is_new) found->second.fill(kNoRank);
      found->second[neighbour % kClasses] = std::min(found->second[neighbour % kClasses], rank);
    }
    uint64_t up_to(uint32_t symbol, uint32_t rank) const {
      uint64_t classes = 0;
      if (const auto found = ranks_.find(symbol); found != ranks_.end()) {
        for (uint32_t n = 0; n < kClasses; ++n) classes |= uint64_t{found->second[n] <= rank} << n;
      }
      return classes;
    }

   private:
    std::unordered_map<uint32_t, std::array<uint32_t, kClasses>> ranks_;
  };

  static bool may_be_part(std::string_view token) { return token.size() <= 3 && uint8_t(token[0]) >= 0x80; }

  static Entry merge_alone(std::vector<uint32_t> parts, const PairTable& pairs, const Rivals& before,
                           const Rivals& after) {
    Entry entry;
    const auto contest_edges = [&](uint32_t rank) {
      entry.before |= before.up_to(parts.front(), rank);
      entry.after |= after.up_to(parts.back(), rank);
    };
    uint32_t latest = 0;
    while (parts.size() > 1) {
      const Merge first = pairs.find(parts[0], parts[1]), last = pairs.find(parts.end()[-2], parts.back());
      const bool at_end = last.rank < first.rank;
      const Merge merge = at_end ? last : first;
      if (merge.rank == kNoRank) return {};
      contest_edges(latest = std::max(latest, merge.rank));
      *parts.erase(parts.begin() + at_end) = merge.result;
    }
    contest_edges(latest);
    entry.symbol = parts[0];
    return entry;
  }

  std::vector<uint16_t> entry_of_ = std::vector<uint16_t>(kCodes);
  std::vector<Entry> entries_{Entry{}};
};

}  // namespace tokenbeam
