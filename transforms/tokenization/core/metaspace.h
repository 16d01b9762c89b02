// What the SentencePiece family shares when it comes from a tokenizer.json: a space is part of the word after it.
//
// The files write a space as U+2581. Here both are the one byte of a space, in the text and in the tokens.
#pragma once

#include "cached_merger.h"
#include "encoder.h"
#include "preparation.h"

namespace tokenbeam {

struct MetaspaceSpec {
  bool prefix_first;      // the start of a document gets a space, unless it has one
  bool prefix_others;     // so does text after an added token
  bool split;             // each space starts a word
  bool whitespace_split;  // any run of white space is one space. Only with all of the above
};

// An added token stands in the text as a word of four bytes that is not UTF-8. Gemma has one at every line end, and
// this way its documents are still encoded in large groups of words.
struct TokenInText {
  static void write(uint32_t id, Buffer<uint8_t>& out) {
    const uint8_t bytes[] = {uint8_t(0xF8 | id >> 18), uint8_t(0x80 | (id >> 12 & 63)), uint8_t(0x80 | (id >> 6 & 63)),
                             uint8_t(0x80 | (id & 63))};
    out.append(bytes, 4);
  }
  // True if the job is such a word. It then has its id.
  static bool settle(MergeJob& job) {
    const uint8_t* const at = job.text;
    if (job.size != 4 || at[0] < 0xF8) return false;
    job.ids[job.count++] = (at[0] & 7) << 18 | (at[1] & 63) << 12 | (at[2] & 63) << 6 | (at[3] & 63);
    return true;
  }
};

// `Of` is the model: it has `preparation`, `spaces`, `merge`, and `mark`, which may cut the text further.
template <class Id, class Of>
class MetaspaceEncoder final : public EncoderOf<Id> {
 public:
  MetaspaceEncoder(const Of& model, bool vector)
      : model_(model), starts_(vector), merger_(model, this->ids_, starts_.vector()) {}

 private:
  static constexpr std::string_view kSymbol = "\u2581";

  void fill_holes() override { merger_.fill_holes(); }

  void encode_document(std::string_view document, bool match_special) override {
    text_.clear();
    seams_.clear();
    const auto on_text = [&](std::string_view text) {
      seams_.push(text_.size());
      model_.spaces.whitespace_split ? add_words(text) : add_text(text, text.data() == document.data());
    };
    const auto on_token = [&](uint32_t id) {
      seams_.push(text_.size());
      TokenInText::write(id, text_);
    };
    model_.preparation.cut(document, match_special, scratch_, on_text, on_token);
    if (!text_.size()) return;
    if (text_.size() > UINT32_MAX - (1 << 20))
      throw std::invalid_argument("a document is larger than 4 GiB once normalised");
    const std::string_view text = with_padding(text_);
    model_.mark(text, starts_);
    if (model_.spaces.split) {
      with_blocks(starts_.vector(), [&](auto blocks) {
        starts_.mark_blocks(text.size(), [&](size_t at) { return blocks.between(bytes_of(text) + at, ' ', ' '); });
      });
    }
    for (size_t i = 0; i < seams_.size(); ++i) starts_.mark(seams_[i]);
    starts_.for_each_group(bytes_of(text), [&](const Words& words) { merger_.encode(words); });
  }

  void add_text(std::string_view text, bool is_first) {
    const bool has_space = text[0] == ' ' || text.substr(0, kSymbol.size()) == kSymbol;
    if ((is_first ? model_.spaces.prefix_first : model_.spaces.prefix_others) && !has_space) text_.push(' ');
    for (size_t at; (at = text.find(kSymbol)) != text.npos; text.remove_prefix(at + kSymbol.size())) {
      text_.append(bytes_of(text), at);
      text_.push(' ');
    }
    text_.append(bytes_of(text), text.size());
  }

  // Each word with one space before it. A U+2581 at the start of a word is that space.
  void add_words(std::string_view text) {
    const uint8_t *at = bytes_of(text), *const end = at + text.size(), *const flags = model_.preparation.flags;
    uint8_t* out = text_.room(text.size() + 16);
    *out++ = ' ';
    uint64_t between_words = 1;
    while (at < end) {
      if (const uint64_t bytes = load<uint64_t>(at); end - at >= 8 && all_printable(bytes)) {
        const uint64_t spaces = bytes_equal(bytes, ' '), surplus = spaces & (spaces << 8 | between_words);
        between_words = spaces >> 56;
        if (!surplus) {
          std::memcpy(std::exchange(out, out + 8), &bytes, 8);
        } else {
          for (int i = 0; i < 8; ++i) *out = at[i], out += ~surplus >> 8 * i & 1;
        }
        at += 8;
        continue;
      }
      for (const uint8_t* const stop = at + std::min<ptrdiff_t>(end - at, 8); at < stop;) {
        const Char next = decode(at, end);
        const bool is_space = flags[next.code] & kSpace;
        if (is_space || next.code == 0x2581) {
          *out = ' ';
          out += !between_words;
        } else {
          std::memcpy(std::exchange(out, out + next.size), at, 4);
        }
        between_words = is_space;
        at += next.size;
      }
    }
    text_.end_at(out - between_words);
  }

  const Of& model_;
  WordStarts starts_;
  CachedMerger<Id, Of> merger_;
  Preparation::Scratch scratch_;
  Buffer<uint8_t> text_;
  Buffer<size_t> seams_;
};

template <class Self>
class MetaspaceModel : public Model {
 public:
  MetaspaceModel(PreparationSpec given, MetaspaceSpec spaces) : preparation(std::move(given)), spaces(spaces) {}

  Encoder* new_encoder(bool wide, bool vector) const override {
    const Self& self = static_cast<const Self&>(*this);
    if (wide) return new MetaspaceEncoder<uint32_t, Self>(self, vector);
    return new MetaspaceEncoder<uint16_t, Self>(self, vector);
  }

  const Preparation preparation;
  const MetaspaceSpec spaces;
};

}  // namespace tokenbeam
