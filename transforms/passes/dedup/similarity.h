// The true similarity of two documents: the Jaccard index of their sets of runs of five words.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "documents.h"

namespace tokenbeam {

// The distinct runs of some folded words, which must outlive it.
class RunSet {
 public:
  RunSet(std::string_view words, WordWindow& window) {
    const size_t expected = std::min(count_words(words), kMostRunsExpected);
    runs_.reserve(expected), make_slots(expected);
    window.restart();
    for (size_t at = 0; at < words.size(); at += kSliceBytes) {
      window.words.append(bytes_of(words) + at, std::min(kSliceBytes, words.size() - at));
      window.advance(at + kSliceBytes >= words.size());
      for (size_t word = 0, count = window.starts_of(kRunWords); word < count; ++word) {
        if (word + kAhead < count) prefetch(window.hash(word + kAhead, kRunWords));
        const size_t start = window.offset(word), size = window.offset(word + kRunWords) - start;
        add({words.data() + start, uint32_t(size), uint32_t(window.hash(word, kRunWords))});
      }
    }
  }

  size_t size() const { return runs_.size(); }
  size_t bytes() const { return runs_.capacity() * sizeof(Run) + slots_.size() * sizeof(Slot); }

  // Counts the runs that both have, or gives 0 if those are too few. Hashes alone can only overstate the count.
  size_t shared_with(const RunSet& other, size_t fewest) const {
    return count_shared<false>(other, fewest) ? count_shared<true>(other, fewest) : 0;
  }

 private:
  static constexpr size_t kMostRunsExpected = 1 << 20;  // a huge text may only repeat itself
  static constexpr size_t kAhead = 16;

  struct Run {
    const char* start;
    uint32_t size, hash;
  };
  struct Slot {
    uint32_t hash, number;  // of a run, from 1
  };

  void prefetch(uint32_t hash) const { __builtin_prefetch(&slots_[hash & (slots_.size() - 1)]); }

  template <bool kByText>
  size_t place_of(const Run& run) const {
    const size_t mask = slots_.size() - 1;
    for (size_t place = run.hash & mask;; place = (place + 1) & mask) {
      const Slot slot = slots_[place];
      if (!slot.number || (slot.hash == run.hash && (!kByText || are_equal(runs_[slot.number - 1], run)))) return place;
    }
  }

  static bool are_equal(const Run& one, const Run& other) {
    return one.size == other.size && !std::memcmp(one.start, other.start, one.size);
  }

  void make_slots(size_t run_count) {
    size_t count = 8;
    while (count <= 2 * run_count) count *= 2;
    slots_.assign(count, {});
    for (uint32_t number = 0; const Run* run = number < runs_.size() ? &runs_[number++] : nullptr;)
      slots_[place_of<true>(*run)] = {run->hash, number};
  }

  void add(const Run& run) {
    Slot& slot = slots_[place_of<true>(run)];
    if (slot.number) return;
    runs_.push_back(run);
    slot = {run.hash, uint32_t(runs_.size())};
    if (2 * runs_.size() > slots_.size()) make_slots(runs_.size());
  }

  template <bool kByText>
  size_t count_shared(const RunSet& other, size_t fewest) const {
    if (std::min(size(), other.size()) < fewest) return 0;
    size_t shared = other.runs_.size();
    for (size_t at = 0, count = shared; at < count; ++at) {
      if (at + kAhead < count) prefetch(other.runs_[at + kAhead].hash);
      if ((shared -= !slots_[place_of<kByText>(other.runs_[at])].number) < fewest) return 0;
    }
    return shared;
  }

  std::vector<Run> runs_;
  std::vector<Slot> slots_;
};

class Comparer {
 public:
  Comparer(const WordFolder& folder, const Documents& documents, double threshold)
      : folder_(folder), documents_(documents), threshold_(threshold) {}

  // Gives 0 instead of a similarity below the threshold.
  //
  // Of two chats, the bodies are compared. Each run that only one of the prompts has counts as one more difference, and
  // those that both have count for nothing. A chat is never like plain text.
  double similarity(size_t row, size_t other_row) {
    if (documents_.body(row) == documents_.body(other_row) && documents_.prompt(row) == documents_.prompt(other_row))
      return 1;
    if (documents_.prompt(row).empty() != documents_.prompt(other_row).empty()) return 0;
    if (cached_bytes_ > kMostCachedBytes) forget_all_but(row);
    const Folded &one = folded(row), &other = folded(other_row);
    const size_t total = one.runs.size() + other.runs.size();
    const size_t fewest = total * threshold_ / (1 + threshold_);  // rounded down, so none that is enough is fewer
    const size_t shared = one.runs.shared_with(other.runs, fewest);
    if (!shared) return 0;
    const double similarity = double(shared) / double(total - shared + runs_of_only_one(one.prompt(), other.prompt()));
    return similarity >= threshold_ ? similarity : 0;
  }

 private:
  static constexpr size_t kMostCachedBytes = 16 << 20;

  struct Folded {
    Folded(std::string_view all, size_t prompt_bytes, WordWindow& window)
        : words(all), prompt_bytes(prompt_bytes), runs(body(), window) {}

    // With the words that complete the runs which start in it. The body must have a run.
    std::string_view prompt() const {
      size_t end = prompt_bytes;
      for (size_t more = 1; prompt_bytes && more < kRunWords; ++more) end = words.find(' ', end) + 1;
      return std::string_view(words).substr(0, end);
    }
    std::string_view body() const { return std::string_view(words).substr(prompt_bytes); }

    const std::string words;
    const size_t prompt_bytes;
    const RunSet runs;  // of the body
  };

  void forget_all_but(size_t row) {
    auto own = cache_.extract(row);
    cache_.clear(), cached_bytes_ = 0;
    cache_.insert(std::move(own));
  }

  const Folded& folded(size_t row) {
    std::unique_ptr<Folded>& known = cache_[row];
    if (!known) {
      words_.clear();
      const size_t prompt_bytes = fold(documents_.prompt(row)), size = fold(documents_.body(row));
      known = std::make_unique<Folded>(view(words_.data(), size), prompt_bytes, window_);
      cached_bytes_ += sizeof(Folded) + size + known->runs.bytes();
    }
    return *known;
  }

  size_t fold(std::string_view text) {
    do folder_.fold_slice(text, words_);
    while (!text.empty());
    return words_.size();
  }

  size_t runs_of_only_one(std::string_view words, std::string_view other_words) {
    if (words == other_words) return 0;
    const RunSet one(words, window_), other(other_words, window_);
    return one.size() + other.size() - 2 * one.shared_with(other, 0);
  }

  const WordFolder& folder_;
  const Documents documents_;
  const double threshold_;
  std::unordered_map<size_t, std::unique_ptr<Folded>> cache_;
  size_t cached_bytes_ = 0;
  Buffer<uint8_t> words_;
  WordWindow window_{kRunWords};
};

}  // namespace tokenbeam
