// What SentencePiece's unigram and BPE models share: normalising, cutting into words, and unknown characters.
#pragma once

#include <bitset>

#include "encoder.h"
#include "spm_normalizer.h"

namespace tokenbeam {

struct SpmSpec {
  SpmNormalizerSpec normalizer;
  std::vector<float> scores;          // by id, with the unknown piece's penalty and user-defined pieces' bonus
  std::vector<uint8_t> user_defined;  // by id
  std::vector<uint32_t> byte_ids;     // 256 of them with byte fallback, else none
  uint32_t unknown = 0;
};

// Cuts text between any two characters that are adjacent in no piece. No token can span such a cut, whatever options
// the model was trained with, so the words between the cuts can be cached.
class PieceBoundaries {
 public:
  explicit PieceBoundaries(const Strings& pieces) {
    std::fill_n(ascii_cuts_, 1 << 15, 1);
    for (size_t id = 0; id < pieces.count; ++id) {
      const uint8_t *at = bytes_of(pieces[id]), *const end = at + pieces[id].size();
      if (!pieces.valid[id] || at == end) continue;
      for (Char left = decode(at, end), right; (at += left.size) < end; left = right) {
        right = decode(at, end);
        if ((left.code | right.code) < 128) ascii_cuts_[right.code << 8 | left.code] = 0;
        joined_.set(slot_of(left.code, right.code));
      }
    }
  }

  void mark(std::string_view text, WordStarts& starts) const {
    constexpr uint64_t kHighBits = 0x8080808080808080;
    const uint8_t *const begin = bytes_of(text), *const end = begin + text.size();
    starts.reset(text.size());
    uint8_t* const mask_bytes = reinterpret_cast<uint8_t*>(starts.masks());
    Char left = decode(begin, end);
    for (size_t at = left.size; at < text.size();) {
      if (at % 8 == 0 && at + 8 <= text.size() && left.code < 128 && !(load<uint64_t>(begin + at) & kHighBits)) {
        uint32_t cuts = 0;
        for (int i = 0; i < 8; ++i) cuts |= ascii_cuts_[load<uint16_t>(begin + at + i - 1) & 0x7FFF] << i;
        mask_bytes[at / 8] = cuts;
        at += 8;
        left.code = begin[at - 1];
      } else {
        const Char right = decode(begin + at, end);
        mask_bytes[at / 8] |= !joined_[slot_of(left.code, right.code)] << at % 8;
        at += right.size;
        left = right;
      }
    }
  }

 private:
  // Two pairs may share a slot: that loses a cut, never a token.
  static constexpr int kSlotBits = 21;
  static size_t slot_of(uint32_t left, uint32_t right) {
    return (uint64_t{left} << 21 | right) * kOddA >> (64 - kSlotBits);
  }

  uint8_t ascii_cuts_[1 << 15];
  std::bitset<1 << kSlotBits> joined_;
};

class SpmModel : public Model {
 public:
  // A piece's id is its row; only pieces that can be matched are valid.
  SpmModel(const Strings& pieces, SpmSpec given)
      : spec(std::move(given)), normalizer(spec.normalizer), boundaries(pieces) {
    if (spec.scores.size() != pieces.count || spec.user_defined.size() != pieces.count ||
        spec.unknown >= pieces.count) {
      throw std::invalid_argument("the pieces and their scores do not match");
    }
  }

  // Appends the ids of a character that has no piece.
  template <class Id>
  Id* write_unknown(const uint8_t* character, size_t size, Id* out) const {
    if (spec.byte_ids.empty()) return *out = spec.unknown, out + 1;
    for (size_t i = 0; i < size; ++i) *out++ = spec.byte_ids[character[i]];
    return out;
  }

  const SpmSpec spec;
  const SpmNormalizer normalizer;
  const PieceBoundaries boundaries;
};

template <class Id>
class SpmEncoder : public EncoderOf<Id> {
 protected:
  SpmEncoder(const SpmModel& model, bool vector) : starts_(vector), model_(model) {}

  template <class EncodeWords>
  void encode_by_words(std::string_view raw, EncodeWords encode_words) {
    const std::string_view text = model_.normalizer.apply(raw, normalized_);
    if (text.empty()) return;
    const size_t first = this->ids_.size();
    model_.boundaries.mark(text, starts_);
    starts_.for_each_group(bytes_of(text), encode_words);
    // A run of unknown characters is one token.
    const auto both_unknown = [unknown = model_.spec.unknown](Id a, Id b) { return a == unknown && b == unknown; };
    if (model_.spec.byte_ids.empty())
      this->ids_.end_at(std::unique(&this->ids_[first], this->ids_.end(), both_unknown));
  }

  WordStarts starts_;

 private:
  const SpmModel& model_;
  Buffer<uint8_t> normalized_;
};

}  // namespace tokenbeam
