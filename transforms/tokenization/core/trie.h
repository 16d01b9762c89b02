// A double-array trie over bytes: one array read for each step.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "../../native/bytes.h"

namespace tokenbeam {

class Trie {
 public:
  static constexpr uint32_t kNoValue = ~0u;
  using Entry = std::pair<std::string_view, uint32_t>;

  Trie() : Trie(std::vector<Entry>{}) {}

  explicit Trie(std::vector<Entry> entries) : nodes_(kFanOut) {
    std::sort(entries.begin(), entries.end());
    nodes_[0].parent = kRootParent;
    std::vector<Branch> open{{0, 0, 0, entries.size()}};
    while (!open.empty()) {
      const Branch branch = open.back();
      open.pop_back();
      grow(branch, entries, open);
    }
  }

  // Calls `visit(size, value)` for each key that the text starts with, shortest first.
  template <class Visit>
  void prefixes(const uint8_t* text, const uint8_t* end, Visit visit) const {
    uint32_t node = 0;
    for (const uint8_t* at = text; at < end;) {
      const uint32_t child = nodes_[node].base + *at++;
      if (nodes_[child].parent != node) return;
      node = child;
      if (nodes_[node].value != kNoValue) visit(uint32_t(at - text), nodes_[node].value);
    }
  }

  struct Match {
    uint32_t size = 0, value = kNoValue;
  };

  Match longest(const uint8_t* text, const uint8_t* end) const {
    Match match;
    prefixes(text, end, [&](uint32_t size, uint32_t value) { match = {size, value}; });
    return match;
  }

 private:
  static constexpr uint32_t kFanOut = 256, kFree = ~0u, kRootParent = ~1u;

  // The child of node n by byte b is nodes_[n].base + b, if that names n as its parent. It is always inside the array.
  struct Node {
    uint32_t base = 0, parent = kFree, value = kNoValue;
  };
  // The sorted entries [first, last) pass through `node` after `depth` bytes.
  struct Branch {
    uint32_t node;
    size_t depth, first, last;
  };

  void grow(Branch branch, const std::vector<Entry>& entries, std::vector<Branch>& open) {
    size_t at = branch.first;
    for (; at < branch.last && entries[at].first.size() == branch.depth; ++at)
      nodes_[branch.node].value = entries[at].second;
    const size_t first_child = open.size();
    while (at < branch.last) {
      const uint8_t label = entries[at].first[branch.depth];
      const size_t first = at;
      while (at < branch.last && uint8_t(entries[at].first[branch.depth]) == label) ++at;
      open.push_back({label, branch.depth + 1, first, at});
    }
    if (open.size() == first_child) return;
    const uint32_t base = nodes_[branch.node].base = find_base(open.data() + first_child, open.data() + open.size());
    for (size_t i = first_child; i < open.size(); ++i) nodes_[open[i].node += base].parent = branch.node;
  }

  uint32_t find_base(const Branch* first, const Branch* last) {
    // Gaps far behind the end are given up, which keeps building linear.
    first_free_ = std::max(first_free_, nodes_.size() > 4 * kFanOut ? nodes_.size() - 4 * kFanOut : 0);
    while (first_free_ < nodes_.size() && nodes_[first_free_].parent != kFree) ++first_free_;
    for (size_t base = std::max<size_t>(first_free_, first->node) - first->node;; ++base) {
      if (nodes_.size() < base + kFanOut) nodes_.resize(base + kFanOut);
      if (std::all_of(first, last, [&](const Branch& child) { return nodes_[base + child.node].parent == kFree; }))
        return base;
    }
  }

  std::vector<Node> nodes_;
  size_t first_free_ = 0;
};

}  // namespace tokenbeam
