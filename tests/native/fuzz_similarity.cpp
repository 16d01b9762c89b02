// Fuzzes the similarity of documents against plain sets, and the search for matches. Prints how many pairs reached their
// threshold, how many did not, how many documents were dropped, and a hash of all keys.
// Usage: fuzz_similarity ROUNDS TABLE   The table is as for fuzz_ngrams.
#include <fstream>
#include <iterator>
#include <map>
#include <set>

#include "fuzzing.h"
#include "transforms/passes/dedup/matches.h"

using namespace tokenbeam;

using Words = std::vector<std::string>;

Words words_of(const WordFolder& folder, std::string_view text) {
  Buffer<uint8_t> folded;
  do folder.fold_slice(text, folded);
  while (!text.empty());
  const auto words = split(view(folded.data(), folded.size()), " ");
  return Words(words.begin(), words.end() - 1);
}

// Notes for each distinct run which sides have it: 1, 2 or both.
void add_runs(std::map<Words, int>& holders, int side, const Words& words, size_t first, size_t end) {
  for (size_t at = first; at < end && at + kRunWords <= words.size(); ++at)
    holders[Words(words.begin() + at, words.begin() + at + kRunWords)] |= side;
}

double plain_similarity(const WordFolder& folder, const Documents& documents, size_t row, size_t other_row) {
  if (documents.prompt(row) == documents.prompt(other_row) && documents.body(row) == documents.body(other_row)) return 1;
  if (documents.prompt(row).empty() != documents.prompt(other_row).empty()) return 0;
  std::map<Words, int> of_prompts, of_bodies;
  for (const int side : {1, 2}) {
    Words words = words_of(folder, documents.prompt(side == 1 ? row : other_row));
    const size_t start = words.size();
    for (const std::string& word : words_of(folder, documents.body(side == 1 ? row : other_row))) words.push_back(word);
    add_runs(of_prompts, side, words, 0, start), add_runs(of_bodies, side, words, start, words.size());
  }
  const auto shared = [](const auto& holders) {
    return std::count_if(holders.begin(), holders.end(), [](auto& run) { return run.second == 3; });
  };
  return shared(of_bodies) ? double(shared(of_bodies)) / (of_bodies.size() + of_prompts.size() - shared(of_prompts)) : 0;
}

int main(int, char** arguments) {
  std::ifstream file(arguments[2], std::ios::binary);
  std::vector<uint32_t> roles(0x110000);
  file.read(reinterpret_cast<char*>(roles.data()), roles.size() * sizeof(uint32_t));
  const std::vector<uint8_t> replacements(std::istreambuf_iterator<char>(file), {});
  const WordFolder folder(roles.data(), replacements.data());

  Mutator mutator(6, {" ", "a ", "B", ", ", "'", "É ", "e\u0301 ", "中", "한 ", "\xF0", "7 ", "😀", "ภ", "\n", "\uFDFA",
                      std::string(16, 'x') + " ", std::string(900, 'y')});
  size_t alike = 0, unlike = 0, dropped = 0;
  uint64_t all_keys = 0;
  for (size_t round = 0, rounds = std::stoul(arguments[1]); round < rounds; ++round) {
    std::vector<std::string> texts{mutator.text(round % 16 ? 120 : 3000), mutator.text(6)};
    while (texts.size() < 7) texts.push_back(mutator.mutate(texts[mutator.below(texts.size())]));
    std::vector<int64_t> prompt_bytes;
    const size_t cut = round % 2 ? mutator.below(texts[0].size() + 1) : 0;
    for (const std::string& text : texts) prompt_bytes.push_back(std::min(cut, text.size()));
    const Column column(texts);
    const Documents documents{column.strings(), prompt_bytes.data()};
    const double threshold = 0.5 + mutator.below(11) / 20.0;

    Comparer comparer(folder, documents, threshold);
    for (size_t row = 0; row < texts.size(); ++row) {
      for (size_t other = 0; other < row; ++other) {
        const double expected = plain_similarity(folder, documents, row, other);
        ++(expected >= threshold ? alike : unlike);
        CHECK(comparer.similarity(row, other) == (expected >= threshold ? expected : 0));
      }
    }

    std::vector<uint64_t> keys(texts.size() * kKeys);
    Signer(folder, 1 + mutator.below(8)).sign(documents, keys.data());
    std::vector<uint32_t> firsts;
    std::map<uint64_t, uint32_t> first_with;
    for (const uint64_t key : keys) {
      const uint32_t row = firsts.size() / kKeys;
      firsts.push_back(key ? first_with.emplace(key, row).first->second : row);
      all_keys = fold_multiply(all_keys ^ key, kOddA) + 1;
    }
    std::vector<uint8_t> fates(texts.size(), kToDecide);
    for (const Match& match : find_matches(folder, documents, firsts.data(), fates.data(), threshold)) {
      CHECK(match.earlier < match.row && fates[match.earlier] == kKept && fates[match.row] == kDropped);
      CHECK(match.similarity == plain_similarity(folder, documents, match.row, match.earlier));
      ++dropped;
    }
  }
  std::printf("%zu %zu %zu %llx\n", alike, unlike, dropped, static_cast<unsigned long long>(all_keys));
}
