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

  bool empty() const { return runs_.empty(); }
  size_t bytes() const { return runs_.capacity() * sizeof(Run) + slots_.size() * sizeof(Slot); }

  // Gives 0 instead of a similarity below the threshold. Hashes alone can only overstate it, and show most that are.
  double similarity(const RunSet& other, double threshold) const {
    return similarity_by<false>(other, threshold) ? similarity_by<true>(other, threshold) : 0;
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
    while (count <= 3 * run_count) count *= 2;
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
  double similarity_by(const RunSet& other, double threshold) const {
    const size_t total = runs_.size() + other.runs_.size();
    const size_t fewest_shared = total * threshold / (1 + threshold);  // rounded down, so none that is enough is fewer
    if (empty() || runs_.size() < fewest_shared) return 0;
    size_t shared = other.runs_.size();
    for (size_t at = 0, count = shared; at < count; ++at) {
      if (at + kAhead < count) prefetch(other.runs_[at + kAhead].hash);
      if ((shared -= !slots_[place_of<kByText>(other.runs_[at])].number) < fewest_shared) return 0;
    }
    const double similarity = double(shared) / double(total - shared);
    return similarity >= threshold ? similarity : 0;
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
  // Two chats have the lower of two: that of their bodies, and that of their whole texts without the runs with which
  // both prompts begin. Bodies that are too short to have a run must have the same words.
  double similarity(size_t row, size_t other_row) {
    if (documents_.body(row) == documents_.body(other_row) && documents_.prompt(row) == documents_.prompt(other_row))
      return 1;
    if (cached_bytes_ > kMostCachedBytes) forget_all_but(row);
    const Folded &one = folded(row), &other = folded(other_row);
    if (!one.prompt_bytes && !other.prompt_bytes) return one.runs.similarity(other.runs, threshold_);
    const double of_bodies = one.runs.empty() ? one.body() == other.body() : one.runs.similarity(other.runs, threshold_);
    if (!of_bodies) return 0;
    const size_t start = first_unshared_run(one.prompt(), other.prompt());
    const RunSet rest(std::string_view(one.words).substr(start), window_);
    return std::min(of_bodies, rest.similarity({std::string_view(other.words).substr(start), window_}, threshold_));
  }

 private:
  static constexpr size_t kMostCachedBytes = 16 << 20;

  struct Folded {
    Folded(std::string_view all, size_t prompt_bytes, WordWindow& window)
        : words(all), prompt_bytes(prompt_bytes), runs(body(), window) {}

    std::string_view prompt() const { return std::string_view(words).substr(0, prompt_bytes); }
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

  // Gives the offset of the first run that does not lie within the words with which both begin.
  static size_t first_unshared_run(std::string_view one, std::string_view other) {
    size_t at = std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first - one.begin();
    for (size_t spaces = 0; at; --at)
      if (one[at - 1] == ' ' && ++spaces == kRunWords) break;
    return at;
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
