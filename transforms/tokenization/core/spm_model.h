// What SentencePiece's unigram and BPE models share: normalising, cutting into words, and unknown characters.
#pragma once

#include "encoder.h"
#include "piece_boundaries.h"
#include "spm_normalizer.h"

namespace tokenbeam {

struct SpmSpec {
  SpmNormalizerSpec normalizer;
  std::vector<float> scores;          // by id, with the unknown piece's penalty and user-defined pieces' bonus
  std::vector<uint8_t> user_defined;  // by id
  std::vector<uint32_t> byte_ids;     // 256 of them with byte fallback, else none
  uint32_t unknown = 0;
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
    if (!model_.spec.byte_ids.empty()) return;
    this->fill_holes();
    this->ids_.end_at(std::unique(&this->ids_[first], this->ids_.end(), both_unknown));
  }

  WordStarts starts_;

 private:
  const SpmModel& model_;
  Buffer<uint8_t> normalized_;
};

}  // namespace tokenbeam
