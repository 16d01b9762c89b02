// Finds a token's id from its bytes.
#pragma once

#include <string>
#include <vector>

#include "../../native/bytes.h"
#include "pair_table.h"

namespace tokenbeam {

class TokenIndex {
 public:
  // A token's id is its row. Rows that are not valid are left out.
  explicit TokenIndex(const Strings& tokens) : text_(view(tokens.data, tokens.offsets[tokens.count])) {
    if (tokens.count >= kNoSymbol || text_.size() > UINT32_MAX)
      throw std::invalid_argument("the vocabulary is too large");
    offsets_.assign(tokens.offsets, tokens.offsets + tokens.count + 1);
    size_t capacity = 16;
    const size_t present = tokens.count - std::count(tokens.valid, tokens.valid + tokens.count, 0);
    while (capacity < 3 * present || capacity < std::min<size_t>(16 * present, 1 << 13)) capacity *= 2;
    slots_.assign(capacity, kEmpty);
    for (uint32_t id = 0; id < tokens.count; ++id) {
      if (!tokens.valid[id]) continue;
      const uint64_t hash = hash_of(token(id));
      size_t at = hash & (capacity - 1);
      while (slots_[at] != kEmpty) at = (at + 1) & (capacity - 1);
      slots_[at] = tag_of(hash) | id;
      longest_ = std::max(longest_, token(id).size());
    }
  }

  std::string_view token(uint32_t id) const {
    return std::string_view(text_).substr(offsets_[id], offsets_[id + 1] - offsets_[id]);
  }

  // Inlined at once, or GCC takes it for a call without effect, and drops it.
  [[gnu::always_inline]] void prefetch(std::string_view text) const {
    __builtin_prefetch(&slots_[hash_of(text) & (slots_.size() - 1)]);
  }

  // kNoSymbol if there is none.
  uint32_t find(std::string_view text) const {
    if (text.size() > longest_) return kNoSymbol;
    const uint64_t hash = hash_of(text);
    for (size_t at = hash;; ++at) {
      const uint32_t slot = slots_[at & (slots_.size() - 1)];
      if (slot == kEmpty) return kNoSymbol;
      if ((slot & ~kNoSymbol) == tag_of(hash) && token(slot & kNoSymbol) == text) return slot & kNoSymbol;
    }
  }

  // The rules of a vocabulary that lists no merges: any two tokens that spell a third merge into it.
  template <class RankOf>
  std::vector<MergeRule> implied_rules(RankOf rank_of) const {
    std::vector<MergeRule> rules;
    for (const uint32_t slot : slots_) {
      if (slot == kEmpty) continue;
      const uint32_t id = slot & kNoSymbol;
      const std::string_view whole = token(id);
      for (size_t cut = 1; cut < whole.size(); ++cut) {
        const uint32_t left = find(whole.substr(0, cut));
        const uint32_t right = left == kNoSymbol ? kNoSymbol : find(whole.substr(cut));
        if (right != kNoSymbol) rules.push_back({left, right, rank_of(id), id});
      }
    }
    return rules;
  }

 private:
  // A slot holds an id under some bits of its token's hash, so that most misses never touch the text.
  static constexpr uint32_t kEmpty = ~0u;
  static uint64_t hash_of(std::string_view text) { return hash_bytes(bytes_of(text), text.size()); }
  static uint32_t tag_of(uint64_t hash) { return uint32_t(hash >> 32) & ~kNoSymbol; }

  std::string text_;
  std::vector<uint32_t> offsets_, slots_;
  size_t longest_ = 0;
};

}  // namespace tokenbeam
