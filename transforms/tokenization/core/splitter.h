// Pre-tokenizes by any patterns, which automaton.py has turned into tables. Its comment explains them.
#pragma once

#include <stdexcept>
#include <vector>

#include "classify.h"
#include "word_starts.h"

namespace tokenbeam {

// A symbol is twice a character's class, and a forward state twice a place in the pattern. Plus 1 if a word starts.
constexpr uint8_t kStartsWord = 1, kInsideCharacter = 0, kRemoved = 2;

struct SplitStage {
  std::vector<uint16_t> backward;  // [backward state + symbol]
  std::vector<uint8_t> forward;    // [backward state + forward state]
  std::vector<uint8_t> removes;    // [forward state]; empty if nothing is ever removed
  uint8_t lowest, highest;         // of the symbols that can be part of a match; 0 and 255 unless those are rare
};

// Stages that see the same text and share their classes.
struct SplitPhase {
  std::vector<uint8_t> symbols;  // by code point; or 256, by byte, for the stages that follow `ByteLevel`
  std::vector<SplitStage> stages;
  bool prefix_space;  // each word so far first gets a space, unless it starts with one
};

// Sets out[i] to table[the state before + in[i]] for `size` items, going by `Step` from state 0.
//
// Each step waits for the one before, so several stretches are run side by side, each from a guess. An automaton soon
// forgets where it began, so few items have to be redone before the true run meets the guessed one.
template <int Step, class State, class Input>
[[gnu::noinline]] void run_automaton(const State* __restrict table, const Input* __restrict in, State* __restrict out,
                                     size_t size) {
  constexpr int kLanes = 4;
  const ptrdiff_t count = size, lane = count < 16 * kLanes ? 0 : count / kLanes;
  size_t states[kLanes] = {};
  for (ptrdiff_t i = 0; i < lane; ++i) {
#pragma GCC unroll 4
    for (int n = 0; n < kLanes; ++n) {
      const ptrdiff_t at = Step * (n * lane + i);
      out[at] = states[n] = table[states[n] + in[at]];
    }
  }
  for (ptrdiff_t n = 1; lane && n < kLanes; ++n) {
    size_t state = out[Step * (n * lane - 1)];
    for (ptrdiff_t i = n * lane; i < (n + 1) * lane && (state = table[state + in[Step * i]]) != out[Step * i]; ++i) {
      out[Step * i] = state;
    }
  }
  size_t state = lane ? out[Step * (kLanes * lane - 1)] : 0;
  for (ptrdiff_t i = kLanes * lane; i < count; ++i) out[Step * i] = state = table[state + in[Step * i]];
}

class Splitter {
 public:
  // Gives the text to which `starts` refers. It is another if something was removed or added, and may be empty.
  std::string_view split(const std::vector<SplitPhase>& phases, std::string_view text, WordStarts& starts) {
    return with_blocks(starts.vector(), [&](auto blocks) { return split(blocks, phases, text, starts); });
  }

 private:
  static constexpr size_t kSlack = kTextPadding;

  template <class Blocks>
  std::string_view split(Blocks blocks, const std::vector<SplitPhase>& phases, std::string_view text,
                         WordStarts& starts) {
    for (const SplitPhase& phase : phases) {
      const bool is_first = &phase == phases.data();
      if (phase.prefix_space && !is_first) text = rewrite(text, true);
      write_symbols(blocks, phase, text, is_first);
      bool removed = false;
      for (const SplitStage& stage : phase.stages) removed |= apply(blocks, stage, text.size());
      if (removed) text = rewrite(text, false);
      if (text.empty()) return text;
    }
    starts.reset(text.size());
    starts.mark_blocks(text.size(), [&](size_t at) { return blocks.odd(symbols_.data() + at); });
    return text;
  }

  template <class Blocks>
  void write_symbols(Blocks blocks, const SplitPhase& phase, std::string_view text, bool is_first) {
    const size_t size = text.size();
    uint8_t* const out = (is_first ? symbols_ : forward_).room(size + kSlack);
    if (phase.symbols.size() == 256) {
      for (size_t i = 0; i < size; ++i) out[i] = phase.symbols[bytes_of(text)[i]];
    } else {
      classify(blocks, text, phase.symbols.data(), out, [](uint32_t) { return kInsideCharacter; });
    }
    uint8_t* const symbols = symbols_.data();
    for (size_t i = 0; !is_first && i < size; ++i) symbols[i] = out[i] | (symbols[i] & kStartsWord);
    symbols[0] |= kStartsWord;
  }

  // True if it removed anything.
  template <class Blocks>
  bool apply(Blocks blocks, const SplitStage& stage, size_t size) {
    uint8_t* const symbols = symbols_.data();
    if (!stage.lowest) return apply(stage, symbols, size);
    // A pattern for digits or for Chinese is run only near them: up to the character after the last.
    std::memset(symbols + size, kInsideCharacter, kSlack);
    for (size_t first = 0; first < size;) {
      const uint64_t found = blocks.between(symbols + first, stage.lowest, stage.highest);
      if (!found) {
        first += 64;
        continue;
      }
      size_t last = first += __builtin_ctzll(found);
      while (const uint64_t more = candidates(stage, symbols + last + 1)) last += 8 - __builtin_clzll(more) / 8;
      apply(stage, symbols + first, std::min(last + 5, size) - first);
      first = last + 9;
    }
    return false;
  }

  static uint64_t candidates(const SplitStage& stage, const uint8_t* symbols) {
    using Bytes [[gnu::vector_size(8)]] = uint8_t;
    return uint64_t(load<Bytes>(symbols) - stage.lowest <= uint8_t(stage.highest - stage.lowest));
  }

  bool apply(const SplitStage& stage, uint8_t* __restrict symbols, size_t size) {
    uint8_t* __restrict const forward = forward_.room(size);
    uint16_t* const backward = backward_.room(size);
    run_automaton<-1>(stage.backward.data(), symbols + size - 1, backward + size - 1, size);
    run_automaton<1>(stage.forward.data(), backward, forward, size);
    for (size_t i = 0; i < size; ++i) symbols[i] |= forward[i] & kStartsWord;
    bool removed = false;
    for (size_t i = 0; !stage.removes.empty() && i < size; ++i) {
      if (symbols[i] == kInsideCharacter || !stage.removes[forward[i]]) continue;
      symbols[i] = kRemoved | (symbols[i] & kStartsWord);
      removed = true;
    }
    return removed;
  }

  // Leaves out the removed words. Afterwards the symbols only tell where words start.
  std::string_view rewrite(std::string_view text, bool prefix_space) {
    Buffer<uint8_t>& rewritten = texts_[bytes_of(text) == texts_[0].data()];
    rewritten.clear();
    forward_.clear();
    bool keeping = true;
    for (size_t i = 0; i < text.size(); ++i) {
      uint8_t start = symbols_[i] & kStartsWord;
      if (start) keeping = symbols_[i] != (kRemoved | kStartsWord);
      if (!keeping) continue;
      if (start && prefix_space && text[i] != ' ') rewritten.push(' '), forward_.push(std::exchange(start, 0));
      rewritten.push(text[i]), forward_.push(start);
    }
    if (rewritten.size() > UINT32_MAX - 64) throw std::invalid_argument("a document is too large once it is split");
    std::copy_n(forward_.data(), forward_.size(), symbols_.room(forward_.size() + kSlack));
    forward_.clear();
    return with_padding(rewritten);
  }

  Buffer<uint8_t> symbols_, forward_, texts_[2];
  Buffer<uint16_t> backward_;
};

}  // namespace tokenbeam
