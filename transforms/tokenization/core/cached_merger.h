// Turns groups of words into ids: from the cache where it can, by merging where it cannot.
//
// A word whose ids are not in its slot is set aside, and leaves a hole in the output, as large as the word has bytes.
// Such words are collected across documents, because their waits for memory overlap only if there are many at once.
#pragma once

#include "encoder.h"
#include "merger.h"
#include "word_cache.h"

namespace tokenbeam {

// `model.merge(jobs, count, merger)` gives the ids of the words that the cache lacks.
template <class Id, class Model>
class CachedMerger {
 public:
  CachedMerger(const Model& model, Output<Id>& output, bool vector)
      : model_(model), output_(output), vector_(vector), cache_(vector), merger_(vector) {}

  void encode(const Words& words) {
    const size_t bytes = words.bounds[words.count] - words.bounds[0];
    Id* const out = output_.room(bytes + 2 * kStep);
    rare_text_.room(bytes + kTextPadding);
    cache_.prepare(words);
    output_.end_at(with_ops(vector_, [&](auto) { return copy_hits(words, out); }));
    if (hole_count_ >= kEnoughHoles || (hole_count_ && output_.size() - holes_[0].at >= kEnoughIds)) fill_holes();
  }

  void fill_holes() {
    if (!hole_count_) return;
    std::fill_n(bounds_ + hole_count_ + 1, 8, bounds_[hole_count_]);
    const Words words{bytes_of(with_padding(rare_text_)), bounds_, hole_count_};
    symbols_.room(rare_text_.size() + kStep);
    merged_.room(rare_text_.size() + kStep);
    const size_t jobs = look_up(words);
    model_.merge(jobs_, jobs, merger_);
    with_ops(vector_, [&](auto) {
      for (size_t job = 0; job < jobs; ++job) remember(jobs_[job], job_words_[job]);
      close_holes();
    });
    rare_text_.clear();
    hole_count_ = 0;
  }

 private:
  static constexpr uint32_t kInlineIds = 16 / sizeof(Id) - 1, kStepBytes = 64, kStep = kStepBytes / sizeof(Id);
  // Waiting for more would make a hole of each repeat of a new word, and push the output out of the processor's cache.
  static constexpr size_t kEnoughHoles = 256, kEnoughIds = 8192, kMaxHoles = kEnoughHoles + WordStarts::kMaxGroup;
  // A longer run of other than ASCII is a clause of a script without spaces, and seldom comes again.
  static constexpr uint32_t kMaxWideWordBytes = 48;

  struct Inline {
    Id ids[kInlineIds];
    Id count;
  };
  // For a key flagged as indirect: in the arena, the ids and then a long word's text; or the hole that waits for them.
  struct Indirect {
    uint32_t offset, count;
    bool pending;
  };
  union Value {
    Inline direct;
    Indirect indirect;
  };
  using Cache = WordCache<Value, kMaxHoles, kEnoughIds + WordStarts::kMaxGroup>;
  using Slot = typename Cache::Slot;

  struct Hole {
    size_t at;
    const Id* ids;
    uint32_t count;
    uint32_t first;  // the earliest hole of the same word, which has the ids
  };

  // Four values are read before any is written: where each goes depends on the one before, and many servers do not
  // let a load overtake a store whose address is still unknown. Whole values are copied, whatever their number of ids.
  // The empty words after the last can only match an empty slot, which has no ids.
  Id* copy_hits(const Words words, Id* out) {
    for (size_t first = 0; first < words.count; first += 4) {
      Lanes differences{}, values[4];
      size_t counts[4];
#pragma GCC unroll 4
      for (size_t n = 0; n < 4; ++n) {
        cache_.fetch_ahead(first + n);
        const Slot& slot = *cache_.bucket(first + n);
        differences |= load<Lanes>(&slot.key) ^ load<Lanes>(&cache_.key(first + n));
        values[n] = load<Lanes>(&slot.value);
        counts[n] = slot.value.direct.count;
      }
      if (__builtin_expect(differences[0] | differences[1], false)) {
        for (size_t word = first; word < std::min(first + 4, words.count); ++word) out = copy_one(words, word, out);
        continue;
      }
#pragma GCC unroll 4
      for (size_t n = 0; n < 4; ++n) {
        std::memcpy(out, &values[n], sizeof(Lanes));
        out += counts[n];
      }
    }
    return out;
  }

  Id* copy_one(const Words& words, size_t word, Id* out) {
    Slot* const slots = cache_.bucket(word);
    if (!(slots[0].key == cache_.key(word))) {
      if (!(slots[1].key == cache_.key(word))) return leave_hole(words.start(word), words.size(word), out);
      std::swap(slots[0], slots[1]);
    }
    std::memcpy(out, &slots->value, sizeof(Value));
    return out + slots->value.direct.count;
  }

  // The first hole is a step too large, so that closing the holes by whole steps spoils nothing that is yet to move.
  Id* leave_hole(const uint8_t* text, uint32_t size, Id* out) {
    rare_text_.end_at(copy_steps(text, size, rare_text_.end()));
    holes_[hole_count_].at = out - output_.data();
    bounds_[++hole_count_] = rare_text_.size();
    return out + size + (hole_count_ == 1 ? kStep : 0);
  }

  // Reads and writes up to a step too much.
  template <class T>
  static T* copy_steps(const T* from, size_t count, T* out) {
    size_t i = 0;
    do std::memcpy(out + i, from + i, kStepBytes);
    while ((i += kStepBytes / sizeof(T)) < count);
    return out + count;
  }

  Id* stored_ids(const Indirect& stored) const { return reinterpret_cast<Id*>(cache_.arena(stored.offset)); }

  // Gives each hole the place of its ids, and returns the number of jobs for those that are not known yet.
  size_t look_up(const Words& words) {
    cache_.prepare(words);
    cache_.key_long_words(words);
    size_t jobs = 0;
    for (uint32_t word = 0; word < words.count; ++word) {
      cache_.fetch_ahead(word);
      const uint8_t* const text = words.start(word);
      const uint32_t size = words.size(word);
      Hole& hole = holes_[word];
      hole.first = word;
      if (const Slot* const slot = cache_.find(word)) {
        const Indirect& stored = slot->value.indirect;
        const auto is_at = [&](const void* known) { return size < 16 || std::memcmp(known, text, size) == 0; };
        if (stored.pending && is_at(words.start(stored.offset))) {
          hole.first = stored.offset;
          continue;
        }
        if (!stored.pending && is_at(stored_ids(stored) + stored.count)) {
          hole.ids = stored_ids(stored);
          hole.count = stored.count;
          continue;
        }
      } else if (size <= (text[size / 2] < 0x80 ? Cache::kMaxWordBytes : kMaxWideWordBytes)) {
        Slot* const claimed = cache_.claim(word);
        claimed->key.high |= WordKey::kIndirect;
        claimed->value.indirect = {word, 0, true};
      }
      job_words_[jobs] = word;
      jobs_[jobs++] = {text, size, 0, symbols_.data() + words.bounds[word]};
    }
    return jobs;
  }

  // What this writes past a job's ids belongs to later jobs.
  void remember(const MergeJob& job, uint32_t word) {
    Id* const ids = merged_.data() + bounds_[word];
    for (uint32_t i = 0; i < job.count; i += 8) std::copy_n(job.ids + i, 8, ids + i);
    holes_[word].ids = ids;
    holes_[word].count = job.count;
    Slot* const slot = cache_.find(word);
    if (!slot || !slot->key.is_indirect() || !slot->value.indirect.pending || slot->value.indirect.offset != word)
      return;
    if (!slot->key.is_long() && job.count <= kInlineIds) {
      slot->key.high &= ~WordKey::kIndirect;
      std::memcpy(&slot->value, ids, sizeof(Value));
      slot->value.direct.count = job.count;
    } else {
      const uint32_t text_bytes = slot->key.is_long() ? job.size : 0;
      slot->value.indirect = {cache_.allocate(job.count * sizeof(Id) + text_bytes), job.count, false};
      Id* const end = copy_steps(ids, job.count, stored_ids(slot->value.indirect));
      copy_steps(job.text, text_bytes, reinterpret_cast<uint8_t*>(end));
    }
  }

  void close_holes() {
    Id *const ids = output_.room(kStep) - output_.size(), *out = ids + holes_[0].at;
    holes_[hole_count_].at = output_.size();
    for (size_t i = 0; i < hole_count_; ++i) {
      const Hole& filled = holes_[holes_[i].first];
      out = copy_steps(filled.ids, filled.count, out);
      const size_t kept = holes_[i].at + (bounds_[i + 1] - bounds_[i]) + (i ? 0 : kStep), next = holes_[i + 1].at;
      output_.move_ends(kept, next, out - ids);
      out = copy_steps(ids + kept, next - kept, out);
    }
    output_.end_at(out);
  }

  const Model& model_;
  Output<Id>& output_;
  bool vector_;
  Cache cache_;
  Merger merger_;
  // The words that are set aside. A job's symbols, and then its ids, start where its text does.
  Buffer<uint8_t> rare_text_;
  Buffer<uint32_t> symbols_;
  Buffer<Id> merged_;
  uint32_t bounds_[kMaxHoles + 1 + 8] = {};
  Hole holes_[kMaxHoles + 1];
  size_t hole_count_ = 0;
  MergeJob jobs_[kMaxHoles];
  uint32_t job_words_[kMaxHoles];
};

}  // namespace tokenbeam
