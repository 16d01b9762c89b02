// WordPiece, with BERT's normalizer and pre-tokenizer.
//
// The text is cut as it is, wherever normalising cannot hide the cut. Only a word that is not in the cache is then
// normalised, split and looked up. So " Héllo" is a word here, and its space gives no id.
#pragma once

#include "cached_merger.h"
#include "encoder.h"
#include "preparation.h"

namespace tokenbeam {

struct WordPieceSpec {
  std::string letters;  // for `BertLetters`. No character may become more letters than it has bytes
  std::string continuing_prefix;
  uint32_t unknown;
  uint64_t most_characters;  // a longer word is unknown
};

class WordPiece final : public Model {
 public:
  // A token's id is its row.
  WordPiece(const Strings& tokens, const WordPieceSpec& spec, PreparationSpec given)
      : preparation(std::move(given)),
        letters_(spec.letters),
        classes_(kCodePoints),
        unknown_(spec.unknown),
        most_characters_(spec.most_characters) {
    const std::string_view prefix = spec.continuing_prefix;
    std::vector<Trie::Entry> first, continuing;
    for (uint32_t id = 0; id < tokens.count; ++id) {
      if (!tokens.valid[id]) continue;
      first.emplace_back(tokens[id], id);
      if (tokens[id].substr(0, prefix.size()) == prefix) continuing.emplace_back(tokens[id].substr(prefix.size()), id);
    }
    first_ = Trie(std::move(first));
    continuing_ = Trie(std::move(continuing));
    for (uint32_t code = 0; code < kCodePoints; ++code) classes_[code] = class_of(code);
  }

  Encoder* new_encoder(bool wide, bool vector) const override;

  // Punctuation stands alone, and the last of several spaces goes with what follows.
  void mark(std::string_view text, Buffer<uint8_t>& scratch, WordStarts& starts) const {
    uint8_t* const classes = scratch.room(1 + text.size() + kTextPadding) + 1;
    starts.reset(text.size());
    with_blocks(starts.vector(), [&](auto blocks) {
      classify(blocks, text, classes_.data(), classes, [](uint8_t kind) { return kind | kInside; });
      classes[-1] = 0;
      std::memset(classes + text.size(), 0, kTextPadding);
      starts.mark_blocks(text.size(), [&](size_t at) {
        uint8_t cuts[64];
        for (size_t i = 0; i < 64; ++i) {
          const uint8_t before = classes[at + i - 1], here = classes[at + i], after = classes[at + i + 1];
          const uint8_t reasons = (before & kAlone) | (before & ~here & kInWord) | (here & ~after & kSpaces);
          cuts[i] = uint8_t(reasons + kInside - 1) & ~here & kInside;  // the sum has that bit if there is any reason
        }
        return blocks.between(cuts, kInside, kInside);
      });
    });
  }

  // For `CachedMerger`.
  void merge(MergeJob* jobs, size_t count, Merger&) const {
    Buffer<Letter> letters;
    Buffer<uint8_t> word;
    for (MergeJob* job = jobs; job < jobs + count; ++job) {
      letters_.spell(view(job->text, job->size), letters);
      uint8_t *const begin = word.room(4 * letters.size()), *end = begin;
      size_t characters = 0;
      const auto end_word = [&] { add_word(begin, std::exchange(end, begin), std::exchange(characters, 0), *job); };
      for (const Letter* letter = letters.data(); letter < letters.end(); ++letter) {
        if (letter->kind == Letter::kStripped) continue;
        if (letter->kind != Letter::kInWord) end_word();
        if (letter->kind != Letter::kSpace) end = encode(letter->code, end), ++characters;
        if (letter->kind != Letter::kInWord) end_word();
      }
      end_word();
    }
  }

  const Preparation preparation;

 private:
  static constexpr uint8_t kInWord = 1, kSpaces = 2, kAlone = 4, kInside = 8;

  uint8_t class_of(uint32_t code) const {
    const auto [first, last] = letters_.of(code);
    if (last - first != 1 || first->kind == Letter::kInWord || first->kind == Letter::kStripped) return kInWord;
    return first->kind == Letter::kSpace ? kSpaces : kAlone;
  }

  // The longest token first. If any part has none, all of the word is unknown.
  void add_word(const uint8_t* begin, const uint8_t* end, size_t characters, MergeJob& job) const {
    uint32_t count = job.count;
    for (const uint8_t* at = begin; at < end;) {
      const Trie::Match match = (at == begin ? first_ : continuing_).longest(at, end);
      if (!match.size || characters > most_characters_) {
        job.ids[job.count++] = unknown_;
        return;
      }
      job.ids[count++] = match.value;
      at += match.size;
    }
    job.count = count;
  }

  BertLetters letters_;
  std::vector<uint8_t> classes_;
  Trie first_, continuing_;
  uint32_t unknown_;
  uint64_t most_characters_;
};

template <class Id>
class WordPieceEncoder final : public EncoderOf<Id> {
 public:
  WordPieceEncoder(const WordPiece& model, bool vector)
      : model_(model), starts_(vector), merger_(model, this->ids_, starts_.vector()) {}

 private:
  void fill_holes() override { merger_.fill_holes(); }

  void encode_document(std::string_view document, bool match_special) override {
    const auto on_text = [&](std::string_view text) {
      model_.mark(text, classes_, starts_);
      starts_.for_each_group(bytes_of(text), [&](const Words& words) { merger_.encode(words); });
    };
    model_.preparation.cut(document, match_special, scratch_, on_text, [&](uint32_t id) { this->ids_.push(id); });
  }

  const WordPiece& model_;
  WordStarts starts_;
  CachedMerger<Id, WordPiece> merger_;
  Preparation::Scratch scratch_;
  Buffer<uint8_t> classes_;
};

inline Encoder* WordPiece::new_encoder(bool wide, bool vector) const {
  if (wide) return new WordPieceEncoder<uint32_t>(*this, vector);
  return new WordPieceEncoder<uint16_t>(*this, vector);
}

}  // namespace tokenbeam
