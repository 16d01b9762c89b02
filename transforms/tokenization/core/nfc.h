// Unicode normalisation form C, from the package's own tables. Stable text, which is nearly all text, is only scanned.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "characters.h"
#include "word_starts.h"

namespace tokenbeam {

class Nfc {
 public:
  void set_combining_class(uint32_t code, uint8_t value) { combining_[code] = value; }
  void add_decomposition(uint32_t code, const std::vector<uint32_t>& parts) { decompositions_[code] = parts; }
  void add_composition(uint32_t first, uint32_t second, uint32_t result) {
    compositions_[pair(first, second)] = result;
  }

  // Returns the text itself if it is already stable, else a view of `scratch`. Both are padded.
  std::string_view apply(std::string_view text, const uint8_t* flags, Buffer<uint8_t>& scratch, bool vector) const {
    const uint8_t *const begin = bytes_of(text), *const end = begin + text.size(), *copied = begin;
    scratch.clear();
    std::vector<Coded> run;
    for (const uint8_t* at = next_unstable(begin, end, flags, vector); at < end;
         at = next_unstable(at, end, flags, vector)) {
      // The run to redo is the stable character before, and all unstable ones that follow it.
      if (at > copied) at = step_back(copied, at);
      scratch.append(copied, at - copied);
      run.clear();
      do {
        const Char next = decode(at, end);
        decompose(next.code, run);
        at += next.size;
      } while (at < end && (flags[decode(at, end).code] & kUnstable));
      reorder(run);
      compose(run);
      for (const Coded& item : run) scratch.end_at(encode(item.code, scratch.room(4)));
      copied = at;
    }
    if (copied == begin) return text;
    scratch.append(copied, end - copied);
    return with_padding(scratch);
  }

 private:
  struct Coded {
    uint32_t code;
    uint8_t combining;
  };

  // Hangul syllables compose by arithmetic, from a leading consonant, a vowel and an optional trailing consonant.
  static constexpr uint32_t kSyllables = 0xAC00, kLeads = 0x1100, kVowels = 0x1161, kTrails = 0x11A7;
  static constexpr uint32_t kLeadCount = 19, kVowelCount = 21, kTrailCount = 28;

  static uint64_t pair(uint32_t first, uint32_t second) { return uint64_t{first} << 32 | second; }

  static const uint8_t* next_unstable(const uint8_t* at, const uint8_t* end, const uint8_t* flags, bool vector) {
    return with_blocks(vector, [=](auto blocks) {
      for (const uint8_t* block = at; block < end; block += 64) {
        __builtin_prefetch(block + 4096);
        if (!blocks.between(block, 0xCC, 0xFF)) continue;
        // Latin, most of Cyrillic and the common Chinese characters have other first bytes, and are all stable.
        const uint64_t leads =
            blocks.between(block, 0xCC, 0xCF) | blocks.between(block, 0xD2, 0xE3) | blocks.between(block, 0xEA, 0xFF);
        for (uint64_t left = within(leads, end - block); left; left &= left - 1) {
          const uint8_t* const lead = block + __builtin_ctzll(left);
          if (flags[decode(lead, end).code] & kUnstable) return lead;
        }
      }
      return end;
    });
  }

  Coded coded(uint32_t code) const {
    const auto found = combining_.find(code);
    return {code, found == combining_.end() ? uint8_t{0} : found->second};
  }

  void decompose(uint32_t code, std::vector<Coded>& run) const {
    const auto found = decompositions_.find(code);
    if (found == decompositions_.end()) return run.push_back(coded(code));
    for (uint32_t part : found->second) run.push_back(coded(part));
  }

  static void reorder(std::vector<Coded>& run) {
    for (auto first = run.begin(); first != run.end();) {
      const auto last = std::find_if(first, run.end(), [](Coded item) { return !item.combining; });
      if (last - first > 1) std::stable_sort(first, last, [](Coded a, Coded b) { return a.combining < b.combining; });
      first = last == run.end() ? last : last + 1;
    }
  }

  // Zero if the two do not compose.
  uint32_t composite(uint32_t first, uint32_t second) const {
    if (first - kLeads < kLeadCount && second - kVowels < kVowelCount) {
      return kSyllables + ((first - kLeads) * kVowelCount + second - kVowels) * kTrailCount;
    }
    const uint32_t syllable = first - kSyllables;
    if (syllable < kLeadCount * kVowelCount * kTrailCount && syllable % kTrailCount == 0 &&
        second - kTrails - 1 < kTrailCount - 1) {
      return first + second - kTrails;
    }
    const auto found = compositions_.find(pair(first, second));
    return found == compositions_.end() ? 0 : found->second;
  }

  void compose(std::vector<Coded>& run) const {
    Coded *starter = nullptr, *out = run.data();
    for (const Coded item : run) {
      const bool reaches_starter = starter && (out - 1 == starter || out[-1].combining < item.combining);
      if (const uint32_t joined = reaches_starter ? composite(starter->code, item.code) : 0) {
        starter->code = joined;
        continue;
      }
      if (!item.combining) starter = out;
      *out++ = item;
    }
    run.resize(out - run.data());
  }

  std::unordered_map<uint32_t, uint8_t> combining_;
  std::unordered_map<uint32_t, std::vector<uint32_t>> decompositions_;
  std::unordered_map<uint64_t, uint32_t> compositions_;
};

}  // namespace tokenbeam
