// Remembers what each word encoded to. Its contents never change a result.
//
// Nearly all words are at most 15 bytes long, so a word and its length are the 16-byte key, and the value lies beside
// it. Two slots share a bucket, and so a cache line; the one used last comes first. Longer words are keyed by their
// hash, and their text, like any value too large for a slot, goes to the arena. When the arena is full, all is
// forgotten.
#pragma once

#include <array>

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

template <class Value>
class WordCache {
 public:
  static constexpr uint32_t kMaxWordBytes = 1024;

  struct Slot {
    WordKey key;
    Value value;
  };

  explicit WordCache(bool vector) : slots_(2 * kBuckets), arena_(kArenaWords + kGroupArenaWords), vector_(vector) {}

  // Computes the key and the bucket of each word.
  void prepare(const Words& words) {
    if (arena_used_ > kArenaWords) forget();
    const Words local = words;
    for (size_t i = 0, start = local.bounds[0], end; i < local.count; ++i, start = end) {
      end = local.bounds[i + 1];
      const size_t size = end - start;
      if (__builtin_expect(size < 16, true)) {
        const Lanes key =
            (load<Lanes>(local.text + start) & load<Lanes>(&kShapes[size].kept)) | load<Lanes>(&kShapes[size].length);
        std::memcpy(&keys_[i], &key, sizeof key);
      } else {
        keys_[i] = {hash_bytes(local.text + start, size), WordKey::kLong | size};
      }
    }
    hash_keys(local.count);
    for (size_t i = 0; i < kFetchAhead; ++i) __builtin_prefetch(bucket(i));
  }

  // Call it for each word in turn. Fetches that are spread over the probing overlap it; a burst of them stalls.
  void fetch_ahead(size_t word) const { __builtin_prefetch(bucket(word + kFetchAhead)); }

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
    slots[1] = slots[0];
    slots[0].key = key(word);
    return slots;
  }

  uint32_t* arena(uint32_t offset) const { return arena_.data() + offset; }
  uint32_t allocate(size_t bytes) { return std::exchange(arena_used_, arena_used_ + (bytes + 3) / 4); }

 private:
  static constexpr size_t kFetchAhead = 48;
  static constexpr size_t kTableBytes = 32 << 20, kBuckets = kTableBytes / (2 * sizeof(Slot));
  static constexpr size_t kArenaWords = (24 << 20) / 4;
  // More than one group can add: a few words of header for each word, and its text and an id for each byte.
  static constexpr size_t kGroupArenaWords = 16 * (WordStarts::kMaxGroup + kMaxWordBytes);

  // For each size, the bytes of a key that are the word's, and the byte that is its length.
  struct Shape {
    WordKey kept, length;
  };
  static constexpr std::array<Shape, 16> kShapes = [] {
    std::array<Shape, 16> shapes{};
    for (uint64_t size = 1; size < 16; ++size) {
      shapes[size] = {shapes[size - 1].kept, {0, size << 56}};
      (size <= 8 ? shapes[size].kept.low : shapes[size].kept.high) |= uint64_t{0xFF} << (size - 1) % 8 * 8;
    }
    return shapes;
  }();

  void hash_keys(size_t count) {
    constexpr uint32_t kOffsets = (kBuckets - 1) * 2 * sizeof(Slot);
    constexpr int kShift = 32 - __builtin_ctzll(kTableBytes);
#ifdef TOKENBEAM_VECTOR
    if (vector_) return VectorOps::hash_keys(keys_, count, kShift, kOffsets, offsets_);
#endif
    PortableOps::hash_keys(keys_, count, kShift, kOffsets, offsets_);
  }

  void forget() {
    std::memset(static_cast<void*>(slots_.data()), 0, kTableBytes);
    arena_used_ = 0;
  }

  Pages<Slot> slots_;
  Pages<uint32_t> arena_;
  uint32_t arena_used_ = 0;
  bool vector_;
  WordKey keys_[WordStarts::kMaxGroup] = {};
  uint32_t offsets_[WordStarts::kMaxGroup + kFetchAhead] = {};  // of buckets, in bytes
};

}  // namespace tokenbeam
