// What a tokenizer.json does before it pre-tokenizes: added tokens, normalizers, and added tokens again.
#pragma once

#include <functional>
#include <set>

#include "added_tokens.h"
#include "bert_letters.h"
#include "precompiled.h"
#include "word_starts.h"

namespace tokenbeam {

// Mirrors Normalizing in json_file.py, which says what the two arguments are.
enum class Normalizing : int { kPrepend, kReplace, kReplaceSpaces, kStripLeft, kStripRight, kPrecompiled, kBert };

struct NormalizerSpec {
  int kind;
  std::string first, second;
};

struct PreparationSpec {
  const uint8_t* flags = nullptr;  // kCodePoints CharFlag bytes that outlive the model
  std::vector<NormalizerSpec> normalizers;
  std::vector<AddedToken> raw_added, normalized_added;
};

class Preparation {
 public:
  using Scratch = Buffer<uint8_t>[2];

  explicit Preparation(PreparationSpec spec) : flags(spec.flags) {
    for (const NormalizerSpec& normalizer : spec.normalizers) steps_.push_back(step_of(normalizer));
    Scratch scratch;
    std::set<std::string> seen{""};
    for (AddedToken& token : spec.normalized_added) {
      token.content = std::string(normalize(token.content, scratch));
      if (!seen.insert(token.content).second) throw std::invalid_argument("added tokens that normalise to the same");
    }
    raw_added_.assign(std::move(spec.raw_added));
    normalized_added_.assign(std::move(spec.normalized_added));
  }

  // As `AddedTokens::cut`. No text that is passed on is empty, and each has its padding.
  template <class OnText, class OnToken>
  void cut(std::string_view text, bool match_special, Scratch& scratch, OnText on_text, OnToken on_token) const {
    const auto on_raw = [&](std::string_view raw) {
      const std::string_view normalized = normalize(raw, scratch);
      if (!normalized.empty()) normalized_added_.cut(normalized, flags, match_special, on_text, on_token);
    };
    raw_added_.cut(text, flags, match_special, on_raw, on_token);
  }

  const uint8_t* const flags;

 private:
  using Step = std::function<void(std::string_view, Buffer<uint8_t>&)>;

  static void append(Buffer<uint8_t>& out, std::string_view text) { out.append(bytes_of(text), text.size()); }

  std::string_view normalize(std::string_view text, Scratch& scratch) const {
    for (size_t n = 0; n < steps_.size() && !text.empty(); ++n) {
      Buffer<uint8_t>& out = scratch[n % 2];
      out.clear();
      steps_[n](text, out);
      if (out.size() > UINT32_MAX / 2) throw std::invalid_argument("a document is larger than 2 GiB once normalised");
      text = with_padding(out);
    }
    return text;
  }

  Step step_of(const NormalizerSpec& spec) const {
    const Normalizing kind = Normalizing(spec.kind);
    switch (kind) {
      case Normalizing::kPrepend:
        return [prefix = spec.first](auto text, auto& out) { append(out, prefix), append(out, text); };
      case Normalizing::kReplace:
      case Normalizing::kReplaceSpaces:
        return [spec, kind](std::string_view text, auto& out) {
          for (size_t at; (at = text.find(spec.first)) != text.npos;) {
            append(out, text.substr(0, at)), append(out, spec.second);
            text.remove_prefix(at + spec.first.size());
            if (kind == Normalizing::kReplaceSpaces)
              text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
          }
          append(out, text);
        };
      case Normalizing::kStripLeft:
      case Normalizing::kStripRight:
        return [flags = flags, left = kind == Normalizing::kStripLeft](auto text, auto& out) {
          const uint8_t *at = bytes_of(text), *end = at + text.size();
          while (left && at < end && flags[decode(at, end).code] & kSpace) at += decode(at, end).size;
          while (!left && at < end && flags[decode(step_back(at, end), end).code] & kSpace) end = step_back(at, end);
          out.append(at, end - at);
        };
      case Normalizing::kPrecompiled:
        return [map = Precompiled(spec.first, spec.second)](auto text, auto& out) { map.apply(text, out); };
      case Normalizing::kBert:
        return [letters = BertLetters(spec.first)](auto text, auto& out) { letters.normalize(text, out); };
    }
    throw std::invalid_argument("an unknown normalizer");
  }

  std::vector<Step> steps_;
  AddedTokens raw_added_, normalized_added_;
};

}  // namespace tokenbeam
