// SentencePiece BPE: characters merge into any piece that they spell, highest score first.
#pragma once

#include "cached_merger.h"
#include "spm_model.h"
#include "token_index.h"

namespace tokenbeam {

// Needs every character of a piece to be a piece itself, so that ids can stand for the texts that the library merges.
class SpmBpe final : public SpmModel {
 public:
  SpmBpe(const Strings& pieces, SpmSpec given)
      : SpmModel(pieces, std::move(given)), pairs_(merge_rules(pieces)), character_ids_(kCodePoints, kNoSymbol) {
    std::vector<Trie::Entry> frozen;
    for (uint32_t id = 0; id < pieces.count; ++id) {
      if (!pieces.valid[id] || pieces[id].empty()) continue;
      const Char first = decode(bytes_of(pieces[id]), bytes_of(pieces[id]) + pieces[id].size());
      if (first.size == pieces[id].size()) character_ids_[first.code] = id;
      if (spec.user_defined[id]) frozen.emplace_back(pieces[id], id);
    }
    user_defined_ = Trie(std::move(frozen));
  }

  Encoder* new_encoder(bool wide, bool vector) const override;

  // For `CachedMerger`.
  void merge(MergeJob* jobs, size_t count, Merger& merger) const {
    for (MergeJob* job = jobs; job < jobs + count; ++job) {
      spell(*job);
      merger.add(job);
    }
    merger.run(pairs_);
  }

 private:
  // User-defined pieces, bytes and the unknown piece are in no rule, so they stay as they are.
  void spell(MergeJob& job) const {
    uint32_t* out = job.ids;
    for (const uint8_t *at = job.text, *end = at + job.size; at < end;) {
      const Char next = decode(at, end);
      Trie::Match match = user_defined_.longest(at, end);
      if (!match.size) match = {next.size, character_ids_[next.code]};
      if (match.value == kNoSymbol) {
        out = write_unknown(at, match.size, out);
      } else {
        *out++ = match.value;
      }
      at += match.size;
    }
    job.count = out - job.ids;
  }

  // Equal scores share a rank, so that the leftmost wins. The library orders by bits, which puts -0 below +0.
  std::vector<MergeRule> merge_rules(const Strings& pieces) const {
    const auto order_of = [&](uint32_t id) {
      const uint32_t bits = load<uint32_t>(&spec.scores[id]);
      return bits >> 31 ? bits : ~bits & 0x7FFFFFFF;
    };
    std::vector<uint8_t> merging(pieces.count);
    std::vector<uint32_t> orders(pieces.count);
    for (uint32_t id = 0; id < pieces.count; ++id) {
      merging[id] = pieces.valid[id] && !spec.user_defined[id];
      orders[id] = order_of(id);
    }
    std::sort(orders.begin(), orders.end());
    return TokenIndex(Strings{pieces.offsets, pieces.data, merging.data(), pieces.count})
        .implied_rules([&](uint32_t id) {
          return uint32_t(std::lower_bound(orders.begin(), orders.end(), order_of(id)) - orders.begin());
        });
  }

  PairTable pairs_;
  std::vector<uint32_t> character_ids_;
  Trie user_defined_;
};

template <class Id>
class SpmBpeEncoder final : public SpmEncoder<Id> {
 public:
  SpmBpeEncoder(const SpmBpe& model, bool vector)
      : SpmEncoder<Id>(model, vector), merger_(model, this->ids_, this->starts_.vector()) {}

 private:
  void fill_holes() override { merger_.fill_holes(); }

  void encode_document(std::string_view text, bool) override {
    this->encode_by_words(text, [&](const Words& words) { merger_.encode(words); });
  }

  CachedMerger<Id, SpmBpe> merger_;
};

inline Encoder* SpmBpe::new_encoder(bool wide, bool vector) const {
  if (wide) return new SpmBpeEncoder<uint32_t>(*this, vector);
  return new SpmBpeEncoder<uint16_t>(*this, vector);
}

}  // namespace tokenbeam
