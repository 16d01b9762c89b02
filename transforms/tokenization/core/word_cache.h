// Remembers what each word encoded to. Its contents never change a result.
//
// Nearly all words are at most 15 bytes long, so a word and its length are the 16-byte key, and the value lies beside
// it. Two slots share a bucket, and so a cache line; the one used last comes first. Longer words are keyed by their
// hash, and their text, like any value too large for a slot, goes to the arena. When the arena is full, all is
// forgotten. The table grows with the misses, since the fewer pages it spans, the fewer probes miss the TLB.
#pragma once

#include "pages.h"
#include "word_starts.h"

namespace tokenbeam {

using Lanes [[gnu::vector_size(16)]] = uint64_t;

struct alignas(16) WordKey {
  uint64_t low, high;

  // The top byte is the length, with these flags. A flagged slot fails the plain comparison of the hot loop.
  static constexpr uint64_t kLong = uint64_t{16} << 56, kIndirect = uint64_t{128} << 56;

  bool operator==(const WordKey& other) const { return !((low ^ other.low) | (high ^ other.high)); }
  bool names(const WordKey& word) const { return WordKey{low, high & ~kIndirect} == word; }
  bool is_long() const { return high & kLong; }
  bool is_indirect() const { return high & kIndirect; }
};

// It is prepared for up to MaxWords at a time. Apart from one, they have at most MaxBytes together.
template <class Value, size_t MaxWords, size_t MaxBytes>
class WordCache {
 public:
  static constexpr uint32_t kMaxWordBytes = 1024;

  struct Slot {
    WordKey key;
    Value value;
  };

  explicit WordCache(bool vector) : slots_(2 * kMaxBuckets), arena_(kArenaWords + kGroupArenaWords), vector_(vector) {}

  // Computes the key and the bucket of each word. A long word's key matches no slot yet.
  void prepare(const Words& words) {
    if (arena_used_ > kArenaWords) forget();
    if (claims_ > buckets_ && buckets_ < kMaxBuckets) grow();
    with_ops(vector_, [words, mask = offset_mask(), this](auto ops) {
      for (size_t i = 0; i < words.count; i += 8) {
        __builtin_prefetch(words.start(i) + 2048);
        long_words_[i / 8] = ops.make_keys(words.text, words.bounds + i, mask, keys_ + i, offsets_ + i);
      }
    });
    for (size_t i = 0; i < std::min(kFetchAhead, words.count); ++i) __builtin_prefetch(bucket(i));
  }

  // Keys them by a hash of their start, middle and end, which for nearly every word is all of it.
  void key_long_words(const Words& words) {
    for (size_t first = 0; first < words.count; first += 64) {
      uint64_t bits = within(load<uint64_t>(long_words_ + first / 8), words.count - first);
      for (; bits; bits &= bits - 1) {
        const size_t i = first + __builtin_ctzll(bits), size = words.size(i);
        uint64_t hash = 0;
        for (const uint8_t* at : {words.start(i), words.start(i) + size / 2 - 8, words.start(i) + size - 16}) {
          hash = fold_multiply(load<uint64_t>(at) ^ kOddA, load<uint64_t>(at + 8) ^ kOddB ^ hash);
        }
        keys_[i] = {hash, WordKey::kLong | size};
        offsets_[i] = PortableOps::key_offset(&keys_[i], offset_mask());
        __builtin_prefetch(bucket(i));
      }
    }
  }

  // Call it for each word in turn. Fetches that are spread over the probing overlap it; a burst of them stalls.
  [[gnu::always_inline]] void fetch_ahead(size_t word) const { __builtin_prefetch(bucket(word + kFetchAhead)); }

  const WordKey& key(size_t word) const { return keys_[word]; }
  Slot* bucket(size_t word) const {
    return reinterpret_cast<Slot*>(reinterpret_cast<char*>(slots_.data()) + offsets_[word]);
  }

  // The word's slot, moved to the front, or null. The caller compares a long word's text.
  Slot* find(size_t word) {
    Slot* const slots = bucket(word);
    if (slots[0].key.names(key(word))) return slots;
    if (!slots[1].key.names(key(word))) return nullptr;
    std::swap(slots[0], slots[1]);
    return slots;
  }

  // A slot for a word that `find` did not find.
  Slot* claim(size_t word) {
    Slot* const slots = bucket(word);
    ++claims_;
    slots[1] = slots[0];
    slots[0].key = key(word);
    return slots;
  }

  uint32_t* arena(uint32_t offset) const { return arena_.data() + offset; }
  uint32_t allocate(size_t bytes) { return std::exchange(arena_used_, arena_used_ + (bytes + 3) / 4); }

 private:
  static constexpr size_t kFetchAhead = 64;
  static constexpr size_t kFirstBuckets = (2 << 20) / (2 * sizeof(Slot)), kMaxBuckets = 16 * kFirstBuckets;
  static_assert(kMaxBuckets * 2 * sizeof(Slot) <= 1u << (32 - kWeakHashBits));
  static constexpr size_t kArenaWords = (24 << 20) / 4;
  // More than those words can add: their text, an id for each byte, and some slack for each.
  static constexpr size_t kGroupArenaWords = 2 * (MaxBytes + kMaxWordBytes + MaxWords);

  uint32_t offset_mask() const { return (buckets_ - 1) * 2 * sizeof(Slot); }

  // Doubles the table in place: each word stays in its bucket, or moves to the same one of the new half.
  [[gnu::noinline]] void grow() {
    const size_t half = 2 * buckets_;
    for (Slot* slots = slots_.data(); slots < slots_.data() + half; slots += 2) {
      const Slot before[] = {slots[0], slots[1]};
      slots[0] = slots[1] = {};
      size_t filled[2] = {};
      for (const Slot& slot : before) {
        const WordKey key{slot.key.low, slot.key.high & ~WordKey::kIndirect};
        const bool moves = PortableOps::key_offset(&key, half * sizeof(Slot));
        slots[moves * half + filled[moves]++] = slot;
      }
    }
    buckets_ *= 2;
  }

  void forget() {
    std::fill_n(slots_.data(), 2 * buckets_, Slot{});
    arena_used_ = 0;
  }

  Pages<Slot> slots_;
  Pages<uint32_t> arena_;
  size_t buckets_ = kFirstBuckets, claims_ = 0;
  uint32_t arena_used_ = 0;
  bool vector_;
  WordKey keys_[MaxWords + 8] = {};
  uint32_t offsets_[MaxWords + 8 + kFetchAhead] = {};  // of buckets, in bytes
  uint8_t long_words_[MaxWords / 8 + 8] = {};          // a bit for each word
};

}  // namespace tokenbeam
