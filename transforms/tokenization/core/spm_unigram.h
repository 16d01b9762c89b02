// SentencePiece unigram: the segmentation with the highest sum of scores.
//
// The library adds float32 scores along the whole document, so rounding decides near-ties, and a word's ids depend on
// the sum before it. The encoder carries the same sum. A cached word has a `safe_sum`: while the sum's magnitude is
// below it, rounding cannot close the gap to the runner-up and the library's reset of the sum cannot fall inside the
// word. Otherwise the word is searched again, in float32 and from the true sum.
//
// For example, a word of 5 bytes has a best segmentation that scores -9.000, and a runner-up that scores -9.001.
// Each of the two takes at most 5 additions, and each addition is off by at most 2^-24 of its result. At a sum of 1,660
// those 10 errors of 0.0001 could just close the gap of 0.001. The word itself adds 9 to the sum, so its `safe_sum` is
// about 1,650, and it is searched again wherever it stands after the first few hundred tokens of a document. A word
// with a gap of 2 is safe nearly up to 100,000, where the library resets its sum.
#pragma once

#include <cmath>
#include <limits>

#include "spm_model.h"
#include "word_cache.h"

namespace tokenbeam {

class SpmUnigram final : public SpmModel {
 public:
  SpmUnigram(const Strings& pieces, SpmSpec given) : SpmModel(pieces, std::move(given)) {
    std::vector<Trie::Entry> entries;
    for (uint32_t id = 0; id < pieces.count; ++id) {
      if (pieces.valid[id]) entries.emplace_back(pieces[id], id);
    }
    trie_ = Trie(std::move(entries));
  }

  Encoder* new_encoder(bool wide, bool vector) const override;

  // Calls `visit(size, id)` for each piece that can start at `at`, in the library's order. Returns the character's
  // size.
  template <class Visit>
  uint32_t candidates(const uint8_t* at, const uint8_t* end, Visit visit) const {
    const uint32_t character = decode(at, end).size;
    bool known = false;
    trie_.prefixes(at, end, [&](uint32_t size, uint32_t id) {
      known |= size == character;
      visit(size, id);
    });
    if (!known) visit(character, spec.unknown);
    return character;
  }

 private:
  Trie trie_;
};

template <class Id>
class SpmUnigramEncoder final : public SpmEncoder<Id> {
 public:
  SpmUnigramEncoder(const SpmUnigram& model, bool vector)
      : SpmEncoder<Id>(model, vector), model_(model), cache_(this->starts_.vector()) {}

 private:
  static constexpr float kResetAbove = 100000.0f;
  static constexpr uint32_t kInlineIds = 10 / sizeof(Id);

  // For a key flagged as indirect, `ids` holds an offset into the arena: the ids, and then a long word's text.
  struct Value {
    float safe_sum;
    uint16_t count;
    Id ids[kInlineIds];
  };
  using Cache = WordCache<Value, WordStarts::kMaxGroup, WordStarts::kMaxGroup>;
  using Slot = typename Cache::Slot;

  // The best path that ends at a byte: its last piece, and its score.
  struct Step {
    uint32_t size, id;
  };
  struct Scores {
    double best, runner_up;
  };

  void encode_document(std::string_view text, bool) override {
    sum_ = 0;
    this->encode_by_words(text, [&](const Words& words) { encode_words(words); });
  }

  void encode_words(const Words& words) {
    Id* out = this->ids_.room(words.bounds[words.count] - words.bounds[0] + kInlineIds);
    cache_.prepare(words);
    cache_.key_long_words(words);
    for (size_t i = 0; i < words.count; ++i) {
      out = copy_hits(i, words.count, out);
      if (i < words.count) out = encode_rare(words.start(i), words.size(i), i, out);
    }
    this->ids_.end_at(out);
  }

  // Advances `word` to the first that is not a plain hit. Most words have one id or two, and no branch tells which.
  Id* copy_hits(size_t& word, size_t count, Id* out) {
    const float* const scores = model_.spec.scores.data();
    float sum = sum_;
    size_t i = word;
    for (; i < count; ++i) {
      cache_.fetch_ahead(i);
      const Slot& slot = *cache_.bucket(i);
      const Value& value = slot.value;
      if (!(slot.key == cache_.key(i) && std::fabs(sum) < value.safe_sum)) break;
      const uint32_t ids = value.count, has_second = ids > 1;
      const uint32_t second = load<uint32_t>(scores + value.ids[has_second]) & -has_second;
      sum = sum + scores[value.ids[0]] + load<float>(&second);
      for (uint32_t n = 2; n < ids; ++n) sum += scores[value.ids[n]];
      std::memcpy(out, value.ids, sizeof value.ids);
      out += ids;
    }
    word = i;
    sum_ = sum;
    return out;
  }

  Id* copy_cached(const Id* ids, uint32_t count, Id* out) {
    float sum = sum_;
    for (uint32_t i = 0; i < count; ++i) sum += model_.spec.scores[out[i] = ids[i]];
    sum_ = sum;
    return out + count;
  }

  Id* ids_of(Slot& slot) const {
    return slot.key.is_indirect() ? reinterpret_cast<Id*>(cache_.arena(load<uint32_t>(slot.value.ids)))
                                  : slot.value.ids;
  }

  [[gnu::noinline]] Id* encode_rare(const uint8_t* text, uint32_t size, size_t word, Id* out) {
    if (size <= Cache::kMaxWordBytes) {
      Slot* slot = cache_.find(word);
      if (!slot) remember(text, size, *(slot = cache_.claim(word)));
      const Id* const ids = ids_of(*slot);
      const bool same_text = !slot->key.is_long() || std::memcmp(ids + slot->value.count, text, size) == 0;
      if (same_text && std::fabs(sum_) < slot->value.safe_sum) return copy_cached(ids, slot->value.count, out);
    }
    search_from_sum(text, size);
    for (const Step* step = trace(size); step < steps_.data() + size + 1; text += step->size, ++step) {
      if (step->id == model_.spec.unknown) {
        out = model_.write_unknown(text, step->size, out);
      } else {
        *out++ = step->id;
      }
    }
    return out;
  }

  void remember(const uint8_t* text, uint32_t size, Slot& slot) {
    slot.value.safe_sum = search_alone(text, size);
    const Step *const first = trace(size), *const last = steps_.data() + size + 1;
    slot.value.count = last - first;
    if (slot.key.is_long() || slot.value.count > kInlineIds) {
      const uint32_t offset = cache_.allocate(slot.value.count * sizeof(Id) + size);
      std::memcpy(slot.value.ids, &offset, sizeof offset);
      slot.key.high |= WordKey::kIndirect;
      std::memcpy(ids_of(slot) + slot.value.count, text, size);
    }
    Id* out = ids_of(slot);
    for (const Step* step = first; step < last; ++step) {
      *out++ = step->id;
      // Bytes do not carry the unknown piece's score, so such a word cannot be replayed from its ids.
      if (step->id == model_.spec.unknown && !model_.spec.byte_ids.empty()) slot.value.safe_sum = 0;
    }
  }

  // Moves the best path's steps, in order, to the end of `steps_`, and returns the first.
  const Step* trace(uint32_t size) {
    Step* first = steps_.data() + size + 1;
    for (uint32_t at = size; at; at -= first->size) *--first = steps_[at];
    return first;
  }

  // Searches in double precision, from zero. Returns the word's `safe_sum`.
  float search_alone(const uint8_t* text, uint32_t size) {
    constexpr double kNever = -std::numeric_limits<double>::infinity();
    Step* const steps = steps_.room(size + 1);
    Scores* const scores = scores_.room(size + 1);
    std::fill_n(scores, size + 1, Scores{kNever, kNever});
    scores[0].best = 0;
    double reach = 0;
    for (uint32_t at = 0; at < size;) {
      const Scores from = scores[at];
      at += model_.candidates(text + at, text + size, [&](uint32_t length, uint32_t id) {
        const double score = model_.spec.scores[id], best = from.best + score;
        Scores& to = scores[at + length];
        steps[at + length] = best > to.best ? Step{length, id} : steps[at + length];
        to = {std::max(to.best, best), std::max({std::min(to.best, best), to.runner_up, from.runner_up + score})};
      });
      reach = std::max(reach, std::fabs(scores[at].best));
    }
    // Each of at most `size` additions, on each of two paths, is off by at most 2^-24 of its result.
    const double gap = scores[size].best - scores[size].runner_up;
    const double rounding_bound = 0.99 * gap * (1 << 23) / size;
    return std::min<double>(rounding_bound, kResetAbove) * 0.999 - reach * 1.001;
  }

  // Searches as the library does, and advances the sum.
  void search_from_sum(const uint8_t* text, uint32_t size) {
    Step* const steps = steps_.room(size + 1);
    float* const sums = sums_.room(size + 1);
    std::fill_n(steps, size + 1, Step{0, 0});
    sums[0] = sum_;
    for (uint32_t at = 0, frontier = 0; at < size;) {
      if (const float offset = sums[at]; std::fabs(offset) > kResetAbove) {
        for (uint32_t i = at; i <= frontier; ++i) {
          if (i == at || steps[i].size) sums[i] -= offset;
        }
      }
      at += model_.candidates(text + at, text + size, [&](uint32_t length, uint32_t id) {
        const float sum = sums[at] + model_.spec.scores[id];
        const uint32_t to = at + length;
        if (!steps[to].size || sum > sums[to]) sums[to] = sum, steps[to] = {length, id};
        frontier = std::max(frontier, to);
      });
    }
    sum_ = sums[size];
  }

  const SpmUnigram& model_;
  Cache cache_;
  float sum_ = 0;
  Buffer<Step> steps_;
  Buffer<Scores> scores_;
  Buffer<float> sums_;
};

inline Encoder* SpmUnigram::new_encoder(bool wide, bool vector) const {
  if (wide) return new SpmUnigramEncoder<uint32_t>(*this, vector);
  return new SpmUnigramEncoder<uint16_t>(*this, vector);
}

}  // namespace tokenbeam
