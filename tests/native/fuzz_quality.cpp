// Fuzzes the quality rules, also with bytes that are no UTF-8. Prints how many texts were kept, how many different
// rules dropped one, and a hash of all verdicts and cleaned texts.
// Usage: fuzz_quality ROUNDS TABLE   The table has the traits of each code point.
#include <fstream>
#include <set>

#include "fuzzing.h"
#include "transforms/operations/quality/judge.h"

using namespace tokenbeam;
using namespace tokenbeam::quality;

// No word may be empty, and together they must hold every character that is no space.
void check_words(const Words& words, Text text) {
  std::string stretches, joined;
  words.each_stretch(text, [&](const Word& word) { stretches += word.text; });
  words.each_word(text, [&](const Word& word) { CHECK(!word.text.empty()), joined += word.text; });
  CHECK(joined == stretches);
}

int main(int, char** arguments) {
  std::vector<uint16_t> traits(0x110000);
  std::ifstream(arguments[2], std::ios::binary).read(reinterpret_cast<char*>(traits.data()), 2 * traits.size());
  Mutator mutator(1, {"the ", "with ", "river", " ", " ", "\n", "\n\n", "\r\n", "\u2028", ".", "...", "…", "'s", "n't",
                      "’", "-", "—", "•", "#", "{", "[1]", "[", "[edit]", "\"", "(", ")", "3", "%", "+", "$", "Mr.",
                      "A", "é", "東京", "。", "😀", "http://a.org/", "a@b.org", ":", ",", "/", "lorem ipsum",
                      "javascript", "uses cookies", "\u00A0"});
  size_t kept = 0;
  uint64_t hash = 0;
  std::set<Rule> broken;
  for (int round = std::atoi(arguments[1]); round; --round) {
    std::vector<std::string> texts;
    for (int n = 0; n < 20; ++n) {
      texts.push_back(mutator.text(200));
      check_words(Words(traits.data()), texts.back());
      if (n % 4 == 0) texts.back() = mutator.mutate(texts.back());
    }
    std::vector<double> limits(2 * kRules, NAN);
    for (double& limit : limits)
      if (!mutator.below(8)) limit = std::vector<double>{0, 0.1, 0.5, 3, 20}[mutator.below(5)];
    Column column(texts);
    column.set_null(7);
    std::vector<Verdict> verdicts(texts.size());
    std::vector<int64_t> offsets(texts.size() + 1);
    Buffer<uint8_t> cleaned;
    judge_all(column.strings(), traits.data(), limits.data(), round % 2, round % 3, verdicts.data(), offsets.data(),
              cleaned);
    for (size_t row = 0; row < texts.size(); ++row) {
      const size_t size = offsets[row + 1] - offsets[row];
      CHECK(size <= (verdicts[row].rule == kKept ? texts[row].size() : 0));
      verdicts[row].rule == kKept ? void(++kept) : void(broken.insert(verdicts[row].rule));
      hash = hash * kOddA + verdicts[row].rule + (size ? hash_bytes(cleaned.data() + offsets[row], size) : 0);
    }
  }
  std::printf("%zu %zu %016lx\n", kept, broken.size(), hash);
}
