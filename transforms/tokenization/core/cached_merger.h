// Turns groups of words into ids: from the cache where it can, by merging where it cannot.
//
// A miss leaves a hole in the output, as large as the word has bytes. At the end of the group all misses are merged
// together, and the holes are filled and closed.
#pragma once

#include "merger.h"
#include "word_cache.h"

namespace tokenbeam {

template <class Id>
class CachedMerger {
 public:
  explicit CachedMerger(bool vector) : vector_(vector), cache_(vector), merger_(vector) {}

  // `model.merge(jobs, count, merger)` gives the ids of the misses.
  template <class Model>
  void encode(const Words& words, const Model& model, Buffer<Id>& output) {
    const size_t bytes = words.bounds[words.count] - words.bounds[0];
    Id* out = output.room(bytes + kSlack);
    next_job_ids_ = job_ids_.room(bytes + kSlack);
    job_count_ = hole_count_ = 0;
    cache_.prepare(words);
    out = with_ops(vector_, [&, out](auto) mutable {
      for (size_t i = 0, count = words.count; i < count; ++i) {
        out = copy_hits(i, count, out);
        if (i < count) out = encode_rare(words, i, out);
      }
      return out;
    });
    if (job_count_) {
      model.merge(jobs_, job_count_, merger_);
      for (size_t job = 0; job < job_count_; ++job) __builtin_prefetch(cache_.bucket(job_words_[job]));
      for (size_t job = 0; job < job_count_; ++job) remember(job);
      out = close_holes(out);
    }
    output.end_at(out);
  }

 private:
  static constexpr uint32_t kInlineIds = 16 / sizeof(Id) - 1, kSlack = 32, kAtOnce = 4, kFewIds = 8;

  struct Inline {
    Id ids[kInlineIds];
    Id count;
  };
  // For a key flagged as indirect: in the arena, the ids and then a long word's text; or a job of the current group.
  struct Indirect {
    uint32_t offset, count;
    bool pending;
  };
  union Value {
    Inline direct;
    Indirect indirect;
  };
  using Cache = WordCache<Value>;
  using Slot = typename Cache::Slot;

  struct Hole {
    Id* at;
    const MergeJob* job;
  };

  // Copies the whole value, so that nothing branches on the number of ids.
  static Id* copy_inline(const Value& value, Id* out) {
    std::memcpy(out, &value, sizeof value);
    return out + value.direct.count;
  }

  // Advances `word` to the first that is not a plain hit. A few values are read before any is written: where each goes
  // depends on the one before, and many servers do not let a load overtake a store whose address is still unknown.
  Id* copy_hits(size_t& word, size_t count, Id* out) const {
    const auto hit = [&](size_t i) { return __builtin_expect(cache_.bucket(i)->key == cache_.key(i), true); };
    size_t i = word;
    for (; i + kAtOnce <= count; i += kAtOnce) {
      Lanes differences{}, values[kAtOnce];
      size_t counts[kAtOnce];
#pragma GCC unroll 4
      for (size_t n = 0; n < kAtOnce; ++n) {
        cache_.fetch_ahead(i + n);
        const Slot& slot = *cache_.bucket(i + n);
        differences |= lanes(slot.key) ^ lanes(cache_.key(i + n));
        values[n] = lanes(slot.value);
        counts[n] = slot.value.direct.count;
      }
      if (differences[0] | differences[1]) break;
#pragma GCC unroll 4
      for (size_t n = 0; n < kAtOnce; ++n) {
        std::memcpy(out, &values[n], sizeof(Lanes));
        out += counts[n];
      }
    }
    for (; i < count && hit(i); ++i) out = copy_inline(cache_.bucket(i)->value, out);
    word = i;
    return out;
  }

  template <class T>
  static Lanes lanes(const T& sixteen_bytes) {
    return load<Lanes>(&sixteen_bytes);
  }

  Id* stored_ids(const Indirect& stored) const { return reinterpret_cast<Id*>(cache_.arena(stored.offset)); }

  [[gnu::noinline]] Id* encode_rare(const Words& words, size_t word, Id* out) {
    const uint8_t* const text = words.start(word);
    const uint32_t size = words.size(word);
    Slot* slot = cache_.find(word);
    if (slot && !slot->key.is_indirect()) return copy_inline(slot->value, out);
    if (slot) {
      const Indirect& stored = slot->value.indirect;
      const void* known =
          stored.pending ? static_cast<const void*>(jobs_[stored.offset].text) : stored_ids(stored) + stored.count;
      if (size < 16 || std::memcmp(known, text, size) == 0) {
        if (stored.pending) return leave_hole(jobs_[stored.offset], out);
        constexpr uint32_t kStep = 32 / sizeof(Id);
        for (uint32_t i = 0; i < stored.count; i += kStep) std::memcpy(out + i, stored_ids(stored) + i, 32);
        return out + stored.count;
      }
    } else if (size <= Cache::kMaxWordBytes) {
      slot = cache_.claim(word);
      slot->key.high |= WordKey::kIndirect;
      slot->value.indirect = {uint32_t(job_count_), 0, true};
    }
    job_words_[job_count_] = word;
    jobs_[job_count_] = {text, size, 0, next_job_ids_};
    next_job_ids_ += size;
    return leave_hole(jobs_[job_count_++], out);
  }

  Id* leave_hole(const MergeJob& job, Id* out) {
    holes_[hole_count_++] = {out, &job};
    return out + job.size;
  }

  void remember(size_t index) {
    const MergeJob& job = jobs_[index];
    Slot* const slot = cache_.find(job_words_[index]);
    if (!slot || !slot->key.is_indirect() || !slot->value.indirect.pending || slot->value.indirect.offset != index)
      return;
    if (!slot->key.is_long() && job.count <= kInlineIds) {
      slot->key.high &= ~WordKey::kIndirect;
      std::copy_n(job.ids, kInlineIds, slot->value.direct.ids);
      slot->value.direct.count = job.count;
    } else {
      const uint32_t text_bytes = slot->key.is_long() ? job.size : 0;
      slot->value.indirect = {cache_.allocate(job.count * sizeof(Id) + text_bytes), job.count, false};
      std::memcpy(std::copy_n(job.ids, job.count, stored_ids(slot->value.indirect)), job.text, text_bytes);
    }
  }

  Id* close_holes(Id* end) const {
    Id* out = holes_[0].at;
    for (size_t i = 0; i < hole_count_; ++i) {
      const MergeJob& job = *holes_[i].job;
      const Id* const kept = holes_[i].at + job.size;
      const size_t kept_count = (i + 1 < hole_count_ ? holes_[i + 1].at : end) - kept;
      if (job.count <= kFewIds && kept - out >= kFewIds) {
        std::copy_n(job.ids, kFewIds, out);  // a fixed number needs no loop
      } else {
        std::copy_n(job.ids, job.count, out);
      }
      out += job.count;
      std::memmove(out, kept, kept_count * sizeof(Id));
      out += kept_count;
    }
    return out;
  }

  bool vector_;
  Cache cache_;
  Merger merger_;
  MergeJob jobs_[WordStarts::kMaxGroup];
  static_assert(WordStarts::kMaxGroup <= 1 << 16);
  uint16_t job_words_[WordStarts::kMaxGroup];
  Hole holes_[WordStarts::kMaxGroup];
  size_t job_count_ = 0, hole_count_ = 0;
  Buffer<uint32_t> job_ids_;
  uint32_t* next_job_ids_ = nullptr;
};

}  // namespace tokenbeam
