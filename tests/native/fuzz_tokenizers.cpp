// Runs every tokenizer kernel on two threads, holds the vector path to the portable one, and prints a hash of all ids.
// Usage: fuzz_tokenizers ROUNDS CHARACTER_FLAGS CHARACTER_MAP
#include <fstream>
#include <iterator>
#include <set>
#include <thread>

#include "fuzzing.h"
#include "transforms/tokenization/core/byte_bpe.h"
#include "transforms/tokenization/core/spm_bpe.h"
#include "transforms/tokenization/core/spm_unigram.h"

using namespace tokenbeam;

const std::vector<std::string> kFragments = {" ",
                                             "\n",
                                             "\r",
                                             "\t",
                                             "'",
                                             "/",
                                             "!",
                                             "a",
                                             "s",
                                             "A",
                                             "ll",
                                             "7",
                                             "é",
                                             "Я",
                                             "中",
                                             "ʰ",
                                             "ſ",
                                             "٣",
                                             "\u0301",
                                             "\u0323",
                                             "\u1100",
                                             "\u1161",
                                             "\u00a0",
                                             "\u3000",
                                             "😀",
                                             "▁",
                                             "<x>",
                                             std::string(37, ' '),
                                             std::string(70, 'a'),
                                             std::string(25, '7')};

std::string read_file(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()};
}

// Every fragment beside every other, so that a word boundary in the wrong place changes the ids.
std::vector<std::string> make_tokens(bool with_bytes) {
  std::set<std::string> tokens;
  for (int byte = 0; with_bytes && byte < 256; ++byte) tokens.insert(std::string(1, char(byte)));
  for (const std::string& left : kFragments) {
    for (size_t size = 1; size <= left.size(); ++size) {
      if (with_bytes || !is_continuation(left[size])) tokens.insert(left.substr(0, size));
    }
    for (const std::string& right : kFragments) tokens.insert(left + right);
  }
  return {tokens.begin(), tokens.end()};
}

std::unique_ptr<Model> byte_bpe(Pattern pattern, const std::string& flags) {
  ByteBpeSpec spec;
  spec.flags = bytes_of(flags);
  spec.pattern = pattern;
  spec.implied_rules = true;
  spec.whole_words_first = pattern == Pattern::kLlama3;
  spec.add_prefix_space = pattern == Pattern::kGpt2;
  spec.normalize = pattern == Pattern::kQwen;
  spec.nfc.set_combining_class(0x301, 230), spec.nfc.set_combining_class(0x323, 220);
  spec.nfc.add_decomposition(0xE9, {'e', 0x301}), spec.nfc.add_composition('a', 0x301, 0xE1);
  spec.raw_added = {{"<x>", 1, false, true, true, true}};
  if (spec.normalize)
    spec.normalized_added = {{"!", 2, false, false, true, false}, {"  ", 3, true, false, false, true}};
  return std::make_unique<ByteBpe>(Column(make_tokens(true)).strings(), std::move(spec));
}

std::unique_ptr<Model> sentencepiece(int variant, const std::string& character_map) {
  std::vector<std::string> pieces = make_tokens(false);
  SpmSpec spec;
  for (size_t id = 0; id < pieces.size(); ++id) {
    spec.scores.push_back(-float(id * 7919 % 1000) / 3);
    spec.user_defined.push_back(pieces[id] == "<x>");
  }
  if (variant & 2) spec.byte_ids.assign(256, 5);
  spec.normalizer = {character_map, {"<x>"}, true, bool(variant & 2), !(variant & 2)};
  if (variant & 1) return std::make_unique<SpmBpe>(Column(pieces).strings(), spec);
  return std::make_unique<SpmUnigram>(Column(pieces).strings(), spec);
}

uint64_t exercise(const Model& model, size_t rounds, uint64_t seed) {
  Mutator mutator(seed, kFragments);
  const std::unique_ptr<Encoder> vector(model.new_encoder(seed % 2, true)),
      portable(model.new_encoder(seed % 2, false));
  uint64_t hash = 0;
  for (size_t round = 0; round < rounds; ++round) {
    // Text that is not UTF-8 has no right ids, but must not be read or written out of bounds.
    const bool is_valid = round % 4;
    std::vector<std::string> texts = {mutator.text(8), mutator.text(round % 50 ? 60 : 2000), mutator.text(30)};
    for (std::string& text : texts) text = is_valid ? text : mutator.mutate(text);
    const Column column(texts);
    const EncodeOptions options{1, 2, round % 7 ? -1 : 9, bool(round & 1)};
    int64_t offsets[4];
    vector->encode_batch(column.strings(), options, offsets);
    portable->encode_batch(column.strings(), options, offsets);
    if (!is_valid) continue;
    CHECK(vector->id_bytes() == portable->id_bytes());
    hash = hash * kOddA + hash_bytes(bytes_of(vector->id_bytes()), vector->id_bytes().size());
  }
  return hash;
}

int main(int, char** arguments) {
  const size_t rounds = std::stoul(arguments[1]);
  const std::string flags = read_file(arguments[2]), character_map = read_file(arguments[3]);
  std::printf("%s\n", vector_unit_name());
  for (int kind = 0; kind < 10; ++kind) {
    const auto model = kind < 6 ? byte_bpe(Pattern(kind), flags) : sentencepiece(kind - 6, character_map);
    uint64_t other;
    std::thread thread([&] { other = exercise(*model, rounds, 1); });
    const uint64_t own = exercise(*model, rounds, 2);
    thread.join();
    std::printf("%016llx\n", static_cast<unsigned long long>(own ^ other));
  }
  Mutator mutator(3, kFragments);
  for (int round = 0; round < 8; ++round) {
    std::string damaged = character_map;
    for (int edit = 0; edit < 3000; ++edit) damaged[4 + mutator.below(damaged.size() - 4)] = char(mutator.below(256));
    exercise(*sentencepiece(round % 4, damaged), 20, round);
  }
}
