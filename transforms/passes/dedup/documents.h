// The documents that are compared.
#pragma once

#include "transforms/operations/decontaminating/word_folder.h"
#include "transforms/operations/decontaminating/word_window.h"

namespace tokenbeam {

constexpr size_t kRunWords = 5;

// A chat's text is its prompt, and then its body, which starts with its last answer. Any other is all body.
struct Documents {
  Strings texts;
  const int64_t* prompt_bytes;

  std::string_view prompt(size_t row) const { return texts[row].substr(0, prompt_bytes[row]); }
  std::string_view body(size_t row) const { return texts[row].substr(prompt_bytes[row]); }
};

}  // namespace tokenbeam
