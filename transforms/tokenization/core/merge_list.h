// The merges of a tokenizer.json. As Python objects, they would be most of the time that loading takes.
#pragma once

#include "../../data/json/json_parser.h"
#include "token_index.h"

namespace tokenbeam {

class MergeList {
 public:
  // Where the list stands in the file.
  size_t begin = 0, end = 0;

  // False unless the file is JSON with one such list, of "left right" or ["left", "right"].
  bool read(const uint8_t* data, size_t size) {
    JsonParser parser(data, data + size, false);
    const auto read_list = [&] {
      if (parser.peek() != '[') return false;
      begin = parser.at - data;
      if (!parser.array([&] { return parser.peek() == '[' ? read_pair(parser) : read_joined(parser); })) return false;
      end = parser.at - data;
      return true;
    };
    const auto read_model = [&] { return read_member(parser, "merges", read_list); };
    return read_member(parser, "model", read_model) && parser.finish() && !parser.replaced_surrogates;
  }

  size_t size() const { return places_.size() / 2; }

  // Writes the left, right and resulting row of each merge. False if one is not among the tokens.
  bool look_up(const Strings& tokens, uint32_t* rows) const {
    constexpr size_t kAhead = 16;
    const TokenIndex index(tokens);
    for (size_t i = 0; i < 3 * size(); ++i) {
      if (i + kAhead < 3 * size()) index.prefetch(token(i + kAhead));
      if ((rows[i] = index.find(token(i))) == kNoSymbol) return false;
    }
    return true;
  }

 private:
  // Three for each merge, as in `look_up`.
  std::string_view token(size_t i) const {
    const size_t merge = i / 3, start = merge ? places_[2 * merge - 1] : 0;
    const size_t from = i % 3 == 1 ? places_[2 * merge] : start, to = places_[2 * merge + (i % 3 != 0)];
    return view(text_.data() + from, to - from);
  }

  template <class ReadValue>
  static bool read_member(JsonParser& parser, std::string_view wanted, ReadValue read_value) {
    Buffer<uint8_t> name;
    JsonKind kind;
    int found = 0;
    const auto read_any = [&] {
      return view(name.data(), name.size()) == wanted ? !found++ && read_value() : parser.value(nullptr, kind, 2);
    };
    return parser.peek() == '{' && parser.object(&name, read_any) && found;
  }

  bool read_string(JsonParser& parser) {
    JsonKind kind;
    return parser.peek() == '"' && parser.value(&text_, kind, 0);
  }

  bool read_pair(JsonParser& parser) {
    const size_t before = places_.size();
    const auto read_part = [&] { return read_string(parser) && (places_.push(text_.size()), true); };
    return parser.array(read_part) && places_.size() == before + 2;
  }

  bool read_joined(JsonParser& parser) {
    const size_t start = text_.size();
    if (!read_string(parser) || std::count(text_.data() + start, text_.end(), ' ') != 1) return false;
    uint8_t* const space = std::find(text_.data() + start, text_.end(), ' ');
    text_.end_at(std::copy(space + 1, text_.end(), space));
    places_.push(space - text_.data());
    places_.push(text_.size());
    return true;
  }

  Buffer<uint8_t> text_;   // what each merge gives, end to end
  Buffer<size_t> places_;  // for each merge, where its right part starts and ends
};

}  // namespace tokenbeam
