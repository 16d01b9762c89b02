// BPE over characters, from a tokenizer.json. A character that is no token is spelled in tokens for its bytes.
#pragma once

#include "metaspace.h"
#include "piece_boundaries.h"

namespace tokenbeam {

class CharacterBpe final : public MetaspaceModel<CharacterBpe> {
 public:
  // A token's id is its row. `byte_ids` has 256 ids, which are in no rule.
  CharacterBpe(const Strings& tokens, const std::vector<MergeRule>& rules, std::vector<uint32_t> byte_ids,
               PreparationSpec preparation, MetaspaceSpec spaces)
      : MetaspaceModel(std::move(preparation), spaces),
        pairs_(rules),
        boundaries_(Strings{tokens.offsets, tokens.data, made_by(rules, tokens).data(), tokens.count}),
        character_ids_(kCodePoints, kNoSymbol),
        byte_ids_(std::move(byte_ids)) {
    for (uint32_t id = 0; id < tokens.count; ++id) {
      if (!tokens.valid[id] || tokens[id].empty()) continue;
      const Char first = decode(bytes_of(tokens[id]), bytes_of(tokens[id]) + tokens[id].size());
      if (first.size == tokens[id].size()) character_ids_[first.code] = id;
    }
  }

  void mark(std::string_view text, WordStarts& starts) const { boundaries_.mark(text, starts); }

  // For `CachedMerger`.
  void merge(MergeJob* jobs, size_t count, Merger& merger) const {
    for (MergeJob* job = jobs; job < jobs + count; ++job) {
      if (TokenInText::settle(*job)) continue;
      spell(*job);
      merger.add(job);
    }
    merger.run(pairs_);
  }

 private:
  static std::vector<uint8_t> made_by(const std::vector<MergeRule>& rules, const Strings& tokens) {
    std::vector<uint8_t> made(tokens.count);
    for (const MergeRule& rule : rules) made.at(rule.result) = tokens.valid[rule.result];
    return made;
  }

  void spell(MergeJob& job) const {
    uint32_t* out = job.ids;
    for (const uint8_t *at = job.text, *const end = at + job.size; at < end;) {
      const Char next = decode(at, end);
      if (const uint32_t id = character_ids_[next.code]; id != kNoSymbol) {
        *out++ = id;
      } else {
        for (uint32_t i = 0; i < next.size; ++i) *out++ = byte_ids_[at[i]];
      }
      at += next.size;
    }
    job.count = out - job.ids;
  }

  PairTable pairs_;
  PieceBoundaries boundaries_;
  std::vector<uint32_t> character_ids_, byte_ids_;
};

}  // namespace tokenbeam
