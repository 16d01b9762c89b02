// Fuzzes the index of n-grams against a plain search, and prints how many documents matched and how many did not.
// Usage: fuzz_ngrams ROUNDS TABLE   The table is the roles of all code points, and then the replacements.
#include <cctype>
#include <fstream>
#include <iterator>
#include <map>

#include "fuzzing.h"
#include "transforms/operations/decontaminating/ngram_index.h"

using namespace tokenbeam;

constexpr size_t kNoLimit = -1;

std::vector<std::string_view> ngrams_of(const FoldedTexts& folded, size_t row, size_t n) {
  const auto words =
      split(view(folded.words.data() + folded.offsets[row], folded.offsets[row + 1] - folded.offsets[row]), " ");
  std::vector<std::string_view> ngrams;
  for (size_t i = 0; i + n < words.size(); ++i) {
    CHECK(!words[i].empty());
    ngrams.emplace_back(words[i].data(), words[i + n].data() - words[i].data());
  }
  return ngrams;
}

void check_folding(const WordFolder& folder, const std::string& ascii) {
  std::string expected;
  for (const char byte : ascii + " ") {
    if (std::isalnum(byte))
      expected += std::tolower(byte);
    else if (byte != '\'' && byte != '`' && !expected.empty() && expected.back() != ' ')
      expected += ' ';
  }
  FoldedTexts folded;
  CHECK(folded.fold(folder, Column({ascii}).strings(), 0, kNoLimit));
  CHECK(view(folded.words.data(), folded.words.size()) == expected);
}

int main(int, char** arguments) {
  std::ifstream file(arguments[2], std::ios::binary);
  std::vector<uint32_t> roles(0x110000);
  file.read(reinterpret_cast<char*>(roles.data()), roles.size() * sizeof(uint32_t));
  const std::vector<uint8_t> replacements(std::istreambuf_iterator<char>(file), {});
  const WordFolder folder(roles.data(), replacements.data());

  std::string most_growth;
  while (most_growth.size() < 600) most_growth += "\uFDFA";
  Mutator mutator(4, {" ", "a ", "B", ", ", "'", "É", "e\u0301 ", "中", "한 ", "\xF0", "\xC0\xA0", "7 ", "😀", "𠀀",
                      "\n", std::string(16, 'x') + " ", std::string(900, 'y'), most_growth});
  Mutator ascii(5,
                {"a", "Z", "0", "9", " ", "@[", "{/:", "\x10", "'", "`", std::string(33, 'W'), std::string(70, '-')});
  size_t matched = 0, clean = 0;
  for (size_t round = 0, rounds = std::stoul(arguments[1]); round < rounds; ++round) {
    check_folding(folder, ascii.text(900));
    const size_t n = 1 + mutator.below(20), most = round % 16 ? 60 : 3000;
    const std::vector<std::string> texts{mutator.text(most), mutator.text(9), mutator.text(most)};
    const Column items(texts);
    Column documents(
        {mutator.text(most) + mutator.mutate(texts[2]), texts[0], mutator.text(most), mutator.mutate(texts[0])});
    documents.set_null(1);
    FoldedTexts folded_items, folded_documents;
    CHECK(folded_items.fold(folder, items.strings(), n, kNoLimit));
    CHECK(folded_documents.fold(folder, documents.strings(), n, kNoLimit));

    const Column exact({std::string(view(folded_items.words.data(), folded_items.words.size()))});
    const NgramIndex index({folded_items.offsets.data(), exact.data(), items.strings().valid, texts.size()}, n);
    const std::vector<NgramMatch> matches = index.find(folder, documents.strings());

    std::map<std::string_view, size_t> first_places;
    for (size_t row = 0; row < texts.size(); ++row)
      for (const auto ngram : ngrams_of(folded_items, row, n))
        first_places.emplace(ngram, bytes_of(ngram) - folded_items.words.data());
    auto match = matches.begin();
    for (size_t row = 0; row < documents.strings().count; ++row) {
      const auto ngrams = ngrams_of(folded_documents, row, n);
      const auto hit = std::find_if(ngrams.begin(), ngrams.end(), [&](auto it) { return first_places.count(it); });
      ++(hit == ngrams.end() ? clean : matched);
      if (hit == ngrams.end()) continue;
      CHECK(match != matches.end());
      CHECK(match->row == row && match->offset == first_places[*hit] && match->size == hit->size());
      ++match;
    }
    CHECK(match == matches.end());
  }
  std::printf("%zu %zu\n", matched, clean);
}
