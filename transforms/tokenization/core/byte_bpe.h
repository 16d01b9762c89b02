// Byte-level BPE: added tokens, NFC, added tokens again, pre-tokenizing, merging.
#pragma once

#include <optional>

#include "added_tokens.h"
#include "cached_merger.h"
#include "encoder.h"
#include "nfc.h"
#include "splitter.h"
#include "token_index.h"
#include "used_rules.h"
#include "whole_characters.h"

namespace tokenbeam {

// Pre-tokenizes by a pattern that is not compiled: appends the words to `words` and where each ends to `ends`.
using PreTokenizeHook = bool (*)(void* context, const uint8_t* text, size_t size, std::string& words,
                                 std::vector<uint32_t>& ends);

inline std::string_view pad(std::string& text) {
  text.append(kTextPadding, '\0');
  return std::string_view(text).substr(0, text.size() - kTextPadding);
}

struct ByteBpeSpec {
  const uint8_t* flags = nullptr;  // kCodePoints CharFlag bytes that outlive the model
  std::vector<MergeRule> rules;
  bool implied_rules = false;      // tiktoken: a token's id is its rank
  bool whole_words_first = false;  // a word that is a token is not merged
  uint32_t unknown = kNoSymbol;    // stands for a byte without a token, which is otherwise dropped
  bool add_prefix_space = false;
  Pattern pattern = Pattern::kGpt2;
  std::vector<SplitPhase> phases;  // if there are any, they split in place of the pattern
  PreTokenizeHook pre_tokenize_hook = nullptr;
  void* hook_context = nullptr;
  bool normalize = false;
  Nfc nfc;
  std::vector<AddedToken> raw_added, normalized_added;
};

class ByteBpe final : public Model {
 public:
  ByteBpe(const Strings& tokens, ByteBpeSpec given)
      : spec(std::move(given)), pairs_(settle_rules(tokens)), byte_pairs_(1 << 16, Merge{kNoRank, 0}) {
    for (int pair = 0; pair < 1 << 16; ++pair) {
      const uint32_t left = byte_ids_[pair & 0xFF], right = byte_ids_[pair >> 8];
      if (left != kNoSymbol && right != kNoSymbol) byte_pairs_[pair] = pairs_.find(left, right);
    }
    const std::vector<MergeRule> rules = std::move(spec.rules);
    const bool cuts_characters = !spec.phases.empty() && spec.phases.back().symbols.size() == 256;
    if (every_byte_known() && !cuts_characters) characters_.assign(tokens, rules, pairs_, byte_ids_);
    Buffer<uint8_t> scratch;
    for (AddedToken& token : spec.normalized_added) {
      token.content = std::string(normalize(pad(token.content), scratch, false));
    }
    raw_added.assign(spec.raw_added);
    normalized_added.assign(spec.normalized_added);
  }

  Encoder* new_encoder(bool wide, bool vector) const override;

  std::string_view normalize(std::string_view text, Buffer<uint8_t>& scratch, bool vector) const {
    return spec.normalize ? spec.nfc.apply(text, spec.flags, scratch, vector) : text;
  }

  // For `CachedMerger`.
  void merge(MergeJob* jobs, size_t count, Merger& merger) const {
    for (MergeJob* job = jobs; job < jobs + count; ++job) {
      const uint32_t whole = whole_words_ ? whole_words_->find(view(job->text, job->size)) : kNoSymbol;
      if (whole == kNoSymbol) {
        spell(*job);
        merger.add(job);
      } else {
        job->ids[job->count++] = whole;
      }
    }
    merger.run(pairs_, byte_pairs_.data());
  }

  ByteBpeSpec spec;
  AddedTokens raw_added, normalized_added;

 private:
  bool every_byte_known() const { return unknown_bytes_ == 0; }

  // Also finds the bytes' ids, and the words that must be looked up whole.
  const std::vector<MergeRule>& settle_rules(const Strings& tokens) {
    const TokenIndex index(tokens);
    for (int byte = 0; byte < 256; ++byte) {
      const uint32_t id = index.find(std::string(1, char(byte)));
      byte_ids_[byte] = id == kNoSymbol ? spec.unknown : id;
      unknown_bytes_ += id == kNoSymbol;
    }
    if (spec.implied_rules) spec.rules = index.implied_rules([](uint32_t id) { return id; });
    std::vector<uint8_t> is_whole(tokens.valid, tokens.valid + tokens.count);
    if (every_byte_known() && (spec.whole_words_first || spec.rules.size() > tokens.count)) {
      UsedRules used(tokens, spec.rules, byte_ids_);
      spec.rules = std::move(used.rules);
      is_whole = std::move(used.is_unreached);
    }
    if (spec.whole_words_first && std::count(is_whole.begin(), is_whole.end(), 1)) {
      whole_words_.emplace(Strings{tokens.offsets, tokens.data, is_whole.data(), tokens.count});
    }
    return spec.rules;
  }

  // A symbol for each byte, or for a whole character where merging is sure to make it one.
  void spell(MergeJob& job) const {
    uint32_t* out = job.ids;
    if (job.size <= 16 && every_byte_known() &&
        !((load<uint64_t>(job.text) | load<uint64_t>(job.text + 8)) & kTopBits)) {
      // A loop of fixed length is never mispredicted. What it spoils belongs to jobs that are spelled later.
      for (int i = 0; i < 16; ++i) out[i] = byte_ids_[job.text[i]];
      job.count = job.size;
      return;
    }
    for (const uint8_t *const begin = job.text, *const end = begin + job.size, *at = begin; at < end;) {
      const uint8_t* stop = at + 1;
      if (*at >= 0x80) {
        const Char next = decode(at, end);
        stop = at + next.size;
        if (const uint32_t id = characters_.symbol_of(next.code, begin, at, stop, end); id != kNoSymbol) {
          *out++ = id;
          at = stop;
          continue;
        }
      }
      do {
        const uint32_t id = *out = byte_ids_[*at];
        if (id != kNoSymbol) ++out;
      } while (++at < stop);
    }
    job.count = out - job.ids;
  }

  uint32_t byte_ids_[256], unknown_bytes_ = 0;
  std::optional<TokenIndex> whole_words_;
  PairTable pairs_;
  WholeCharacters characters_;
  std::vector<Merge> byte_pairs_;  // the first round of merges, by the two bytes
};

template <class Id>
class ByteBpeEncoder final : public EncoderOf<Id> {
 public:
  ByteBpeEncoder(const ByteBpe& model, bool vector)
      : model_(model), starts_(vector), merger_(model, this->ids_, starts_.vector()) {}

 private:
  void fill_holes() override { merger_.fill_holes(); }

  void encode_document(std::string_view text, bool match_special) override {
    const uint8_t* const flags = model_.spec.flags;
    const auto on_token = [&](uint32_t id) { this->ids_.push(id); };
    const auto on_plain = [&](std::string_view plain) { encode_plain(plain); };
    const auto on_raw = [&](std::string_view raw) {
      const std::string_view normal = model_.normalize(raw, normalized_, starts_.vector());
      model_.normalized_added.cut(normal, flags, match_special, on_plain, on_token);
    };
    model_.raw_added.cut(text, flags, match_special, on_raw, on_token);
  }

  void encode_plain(std::string_view text) {
    const ByteBpeSpec& spec = model_.spec;
    if (spec.add_prefix_space && text[0] != ' ') text = pad(rewritten_.assign(" ").append(text));
    if (spec.pre_tokenize_hook) {
      text = pre_tokenize_by_hook(text);
    } else if (!spec.phases.empty()) {
      text = splitter_.split(spec.phases, text, starts_);
      if (text.empty()) return;
    } else {
      starts_.pre_tokenize(spec.pattern, spec.flags, bytes_of(text), text.size());
    }
    starts_.for_each_group(bytes_of(text), [&](const Words& words) { merger_.encode(words); });
  }

  std::string_view pre_tokenize_by_hook(std::string_view text) {
    std::vector<uint32_t> ends;
    rewritten_.clear();
    if (!model_.spec.pre_tokenize_hook(model_.spec.hook_context, bytes_of(text), text.size(), rewritten_, ends)) {
      throw std::runtime_error("the pre-tokenizer pattern failed");
    }
    starts_.reset(rewritten_.size());
    for (const uint32_t end : ends) starts_.mark(end);
    return pad(rewritten_);
  }

  const ByteBpe& model_;
  WordStarts starts_;
  Splitter splitter_;
  CachedMerger<Id, ByteBpe> merger_;
  Buffer<uint8_t> normalized_;
  std::string rewritten_;
};

inline Encoder* ByteBpe::new_encoder(bool wide, bool vector) const {
  if (wide) return new ByteBpeEncoder<uint32_t>(*this, vector);
  return new ByteBpeEncoder<uint16_t>(*this, vector);
}

}  // namespace tokenbeam
