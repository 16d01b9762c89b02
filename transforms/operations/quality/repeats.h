// Measures how much of a text repeats: its lines, its paragraphs, and its runs of words. Equal hashes count as equal.
#pragma once

#include <vector>

#include "words.h"

namespace tokenbeam::quality {

// Counts hashes. It grows with the distinct ones.
class Tally {
 public:
  struct Entry {
    uint64_t hash;
    uint32_t count, first;
  };

  void reset(size_t expected) {
    size_t size = 64;
    while (size < 2 * expected) size *= 2;
    entries_.assign(size, {});
    used_ = 0;
  }

  // `place` is kept with a hash that is new.
  const Entry& add(uint64_t hash, size_t place = 0) {
    if (2 * used_ >= entries_.size()) grow();
    Entry& entry = find(hash);
    if (!entry.count++) entry.hash = hash, entry.first = place, ++used_;
    return entry;
  }

 private:
  Entry& find(uint64_t hash) {
    const size_t mask = entries_.size() - 1;
    size_t at = fold_multiply(hash, kOddA) & mask;
    while (entries_[at].count && entries_[at].hash != hash) at = (at + 1) & mask;
    return entries_[at];
  }

  void grow() {
    std::vector<Entry> old(2 * entries_.size());
    old.swap(entries_);
    for (const Entry& entry : old)
      if (entry.count) find(entry.hash) = entry;
  }

  std::vector<Entry> entries_;
  size_t used_ = 0;
};

inline uint64_t hash_of(Text text) { return hash_bytes(bytes_of(text), text.size()); }

struct Repeats {
  double parts = 0, repeated = 0, repeated_characters = 0;

  void add(Text part, Tally& tally) {
    ++parts;
    if (tally.add(hash_of(part)).count > 1) ++repeated, repeated_characters += count_characters(part);
  }
};

// Compares the parts of a text that stand between `separator` and any further line feeds.
inline Repeats repeats_between(Text text, Text separator, Tally& tally) {
  Repeats found;
  tally.reset(0);
  for (size_t end; (end = text.find(separator)) != Text::npos;) {
    found.add(text.substr(0, end), tally);
    text.remove_prefix(std::min(text.find_first_not_of('\n', end), text.size()));
  }
  found.add(text, tally);
  return found;
}

// The runs of words of one text. They start as single words, and each call of `lengthen` makes them one word longer.
// A run that has no copy is forgotten, since none of the longer runs that start with it can have one.
class Runs {
 public:
  void clear() { words_.clear(), runs_.clear(), characters_.assign(1, 0), length_ = 1; }
  size_t words() const { return words_.size(); }

  void add(const Word& word) {
    runs_.push_back({hash_of(word.text), uint32_t(words_.size()), false});
    words_.push_back(runs_.back().hash);
    characters_.push_back(characters_.back() + word.characters);
  }

  void lengthen() {
    if (!runs_.empty() && runs_.back().start + length_ == words_.size()) runs_.pop_back();
    for (Run& run : runs_) run.hash = run.hash * kOddB + words_[run.start + length_], run.has_copy = false;
    ++length_;
  }

  // The characters of all copies of the commonest run, with a space between its words. Of equals, the first counts.
  double commonest(Tally& tally) {
    tally.reset(runs_.size());
    uint32_t most = 1, start = 0;
    for (size_t at = 0; at < runs_.size(); ++at) {
      const Tally::Entry& entry = tally.add(runs_[at].hash, at);
      Run& first = runs_[entry.first];
      first.has_copy = runs_[at].has_copy = entry.count > 1;
      if (entry.count > most || (entry.count == most && first.start < start)) most = entry.count, start = first.start;
    }
    size_t kept = 0;
    for (const Run run : runs_) runs_[kept] = run, kept += run.has_copy;
    runs_.resize(kept);
    return length_ > words_.size() ? 0 : double(characters_at(start) + length_ - 1) * most;
  }

  // The characters of the runs that came before. No word counts twice.
  double repeated(Tally& tally) const {
    tally.reset(runs_.size());
    size_t found = 0, next = 0;
    for (const Run& run : runs_)
      if (run.start >= next && tally.add(run.hash).count > 1)
        found += characters_at(run.start), next = run.start + length_;
    return found;
  }

 private:
  struct Run {
    uint64_t hash;
    uint32_t start;
    bool has_copy;
  };

  size_t characters_at(size_t start) const { return characters_[start + length_] - characters_[start]; }

  std::vector<uint64_t> words_;
  std::vector<Run> runs_;
  std::vector<uint32_t> characters_;  // before each word
  size_t length_ = 1;
};

}  // namespace tokenbeam::quality
