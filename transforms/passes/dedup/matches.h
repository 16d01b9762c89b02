// Finds the earlier documents for which each document of a batch could be dropped.
#pragma once

#include <vector>

#include "signatures.h"
#include "similarity.h"

namespace tokenbeam {

// A document is compared with at most this many of those that share one of its keys, so that time stays linear.
constexpr size_t kMostInGroup = 8;

// A document to try is compared with earlier ones, but no later one is compared with it.
enum Fate : uint8_t { kToTry, kToDecide, kKept, kUnsure, kDropped };

struct Match {
  uint32_t row, earlier;
  double similarity;
};

// The documents are in the order in which they are kept. For each of a document's keys, `firsts` has the first
// document with that key. Those that are not to be tried or decided are kept for sure, or unsure.
//
// One match with a document that is kept for sure decides. Otherwise all are given, the earliest first.
inline std::vector<Match> find_matches(const WordFolder& folder, const Documents& documents, const uint32_t* firsts,
                                       uint8_t* fates, double threshold) {
  const size_t count = documents.texts.count;
  Comparer comparer(folder, documents, threshold);
  // A group has the documents with one key that may be kept, as a list that starts with the newest.
  std::vector<uint32_t> newest(count * kKeys), before(count * kKeys), candidates;
  std::vector<uint8_t> sizes(count * kKeys);
  std::vector<Match> matches;
  for (uint32_t row = 0; row < count; ++row) {
    const auto group_of = [&](size_t key) { return firsts[row * kKeys + key] * kKeys + key; };
    const bool is_tried = fates[row] == kToTry;
    if (is_tried || fates[row] == kToDecide) {
      candidates.clear();
      for (size_t key = 0; key < kKeys; ++key)
        for (size_t left = sizes[group_of(key)], member = newest[group_of(key)]; left; --left)
          candidates.push_back(member), member = before[member * kKeys + key];
      std::sort(candidates.begin(), candidates.end(), [&](uint32_t one, uint32_t other) {
        return std::pair(fates[one], one) < std::pair(fates[other], other);
      });
      candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
      fates[row] = kKept;
      for (const uint32_t earlier : candidates) {
        if (const double similarity = comparer.similarity(row, earlier)) {
          matches.push_back({row, earlier, similarity});
          if ((fates[row] = fates[earlier] == kKept ? kDropped : kUnsure) == kDropped) break;
        }
      }
    }
    for (size_t key = 0; key < kKeys && !is_tried && fates[row] != kDropped; ++key)
      if (const size_t group = group_of(key); sizes[group] < kMostInGroup)
        before[row * kKeys + key] = std::exchange(newest[group], row), ++sizes[group];
  }
  return matches;
}

}  // namespace tokenbeam
