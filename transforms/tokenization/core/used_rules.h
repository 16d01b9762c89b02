// Which of a byte-level vocabulary's rules can ever apply. Many list every way to cut a token in two, and need one.
//
// While nothing merges across its edges, a stretch of a word merges just as it would alone. So wherever a token comes
// about, its last merge is the one that its own bytes end with. Any other rule for it never has the lowest rank, and
// leaving it out changes no result. That halves the table of pairs.
#pragma once

#include "merger.h"
#include "token_index.h"

namespace tokenbeam {

struct UsedRules {
  std::vector<MergeRule> rules;
  std::vector<uint8_t> is_unreached;  // by id: merging its bytes is not known to give the token

  // Every byte must have a token.
  UsedRules(const Strings& tokens, const std::vector<MergeRule>& listed, const uint32_t* byte_ids)
      : is_unreached(tokens.valid, tokens.valid + tokens.count) {
    const PairTable pairs(listed);
    std::vector<uint32_t> symbols(tokens.offsets[tokens.count] + 16);
    std::transform(tokens.data, tokens.data + symbols.size() - 16, symbols.begin(),
                   [&](uint8_t byte) { return byte_ids[byte]; });
    std::vector<MergeJob> jobs(tokens.count);
    Merger merger(false);
    for (uint32_t id = 0; id < tokens.count; ++id) {
      const uint32_t size = tokens.valid[id] ? tokens[id].size() : 0;
      merger.add(&(jobs[id] = {bytes_of(tokens[id]), size, size, &symbols[tokens.offsets[id]]}));
    }
    merger.run_to_last_pairs(pairs);
    for (uint32_t id = 0; id < tokens.count; ++id) {
      const MergeJob& job = jobs[id];
      const Merge last = job.count == 2 ? pairs.find(job.ids[0], job.ids[1]) : Merge{kNoRank, 0};
      if (last.rank != kNoRank) rules.push_back({job.ids[0], job.ids[1], last.rank, last.result});
      if (job.size == 1 || (last.rank != kNoRank && last.result == id)) is_unreached[id] = false;
    }
    for (const MergeRule& rule : listed) {
      if (jobs[rule.result].size >= Merger::kLongWord) rules.push_back(rule);
    }
  }
};

}  // namespace tokenbeam
