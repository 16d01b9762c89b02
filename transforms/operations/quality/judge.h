// Tries the rules on each text. rules.py says what each means, and gives NaN as the limit of one that is off.
#pragma once

#include <cmath>
#include <string>

#include "repeats.h"
#include "transforms/native/buffer.h"

namespace tokenbeam::quality {

enum Rule : int32_t {
  kKept = -1,
  // Gopher's
  kMinLetters, kMinWords, kMaxWords, kMinWordLength, kMaxWordLength, kMaxHashes, kMaxEllipses, kMaxBulletLines,
  kMaxEllipsisLines, kMinAlphabeticWords, kMinStopWords, kMaxRepeatedParagraphs, kMaxRepeatedParagraphText,
  kMaxRepeatedLines, kMaxRepeatedLineText, kMaxTop2Gram, kMaxRepeated5Grams = kMaxTop2Gram + 3,
  // C4's
  kLineMaxWordLength = kMaxRepeated5Grams + 6, kRemoveCitations, kLineNeedsPunctuation, kLineMinWords, kNoLoremIpsum,
  kRemoveJavascriptLines, kNoCurlyBracket, kRemovePolicyLines, kMinSentences,
  // FineWeb's
  kMinPunctuatedLines, kShortLineLength, kMaxShortLines, kMaxDuplicateText, kMaxLineBreaks,
  kRules, kEmpty = kRules,
};

struct Verdict {
  Rule rule;  // the first that the text breaks
  enum : int32_t { kTooShortToTell, kFits, kDroppedAndForeign } language;
  int32_t removed_lines;
};

class Judge {
 public:
  // `limits` has two rows: for most texts, and for those whose script has no spaces.
  Judge(const uint16_t* traits, const double* limits, bool is_english, bool cleans)
      : words_(traits), all_limits_(limits), is_english_(is_english), cleans_(cleans) {}

  // If it cleans, it appends what is left of a text that is kept.
  Verdict operator()(Text text, Buffer<uint8_t>& cleaned) {
    text = with_plain_line_ends(text);
    const Script script = script_of(text);
    limits_ = all_limits_ + (2 * script.unspaced > script.letters - script.unspaced ? kRules : 0);
    lacks_stop_words_ = false, removed_lines_ = 0;
    const size_t start = cleaned.size();
    Rule rule = words_.stripped(text).empty() ? kEmpty : gopher(text, script);
    if (rule == kKept && cleans_) rule = c4(text, cleaned);
    if (rule == kKept && cleans_) rule = fineweb(view(cleaned.data() + start, cleaned.size() - start));
    if (rule != kKept) cleaned.truncate(start);
    const size_t more = 2 * script.unspaced;  // such a letter says as much as three Latin ones
    if (script.letters + more < kLettersToTell) return {rule, Verdict::kTooShortToTell, removed_lines_};
    const bool is_foreign = lacks_stop_words_ || 5 * (script.not_latin + more) > script.letters;
    return {rule, rule != kKept && is_foreign ? Verdict::kDroppedAndForeign : Verdict::kFits, removed_lines_};
  }

 private:
  static constexpr size_t kLettersToTell = 200;
  // A text with more words is nearly always dropped for that, so they are stored only once it has passed.
  static constexpr size_t kWordsStoredAtOnce = 1 << 18;

  struct Script {
    size_t letters = 0, not_latin = 0, unspaced = 0;
  };

  bool is_on(Rule rule) const { return !std::isnan(limits_[rule]); }
  bool is_any_on(Rule first, Rule end) const {
    return std::any_of(limits_ + first, limits_ + end, [](double limit) { return !std::isnan(limit); });
  }

  Text with_plain_line_ends(Text text) {
    if (!has(text, "\r")) return text;
    without_returns_.clear();
    for (size_t at = 0; at < text.size(); ++at)
      if (!starts_with(text.substr(at), "\r\n")) without_returns_ += text[at];
    return without_returns_;
  }

  Script script_of(Text text) const {
    Script script;
    for (const uint8_t byte : text) script.letters += uint8_t((byte | 0x20) - 'a') < 26;
    for (size_t at = 0; at < text.size(); ++at) {
      if (uint8_t(text[at]) < 0xC0) continue;
      const uint16_t traits = words_.first(text.substr(at)).traits;
      script.letters += bool(traits & kLetter);
      script.not_latin += bool(traits & kNotLatin), script.unspaced += bool(traits & kUnspaced);
    }
    return script;
  }

  static double occurrences(Text text, Text part) {
    size_t count = 0;
    for (size_t at = 0; (at = text.find(part, at)) != Text::npos; at += part.size()) ++count;
    return count;
  }

  // A bit for each of the eight words that the Gopher paper asks for.
  static unsigned stop_word_bit(Text word) {
    constexpr Text kWords[] = {"be", "of", "to", "and", "the", "have", "that", "with"};
    return word.size() > 4 ? 0 : 1u << (std::find(kWords, kWords + 8, word) - kWords) & 0xFF;
  }

  Rule gopher(Text text, const Script& script) {
    if (!is_any_on(kMinLetters, kLineMaxWordLength)) return kKept;
    size_t all = 0, words = 0, characters = 0, with_letter = 0;
    unsigned stop_words = 0;
    runs_.clear(), lacks_stop_words_ = limits_[kMinStopWords] > 0;
    words_.each_word(text, [&](const Word& word) {
      if (++all <= kWordsStoredAtOnce) runs_.add(word);
      if (!(word.all & kMark)) ++words, characters += word.characters;
      with_letter += bool(word.any & kLetter);
      if (const unsigned bit = lacks_stop_words_ ? stop_word_bit(word.text) : 0)
        lacks_stop_words_ = __builtin_popcount(stop_words |= bit) < limits_[kMinStopWords];
    });
    if (script.letters < limits_[kMinLetters]) return kMinLetters;
    if (words < limits_[kMinWords]) return kMinWords;
    if (words > limits_[kMaxWords]) return kMaxWords;
    if (double(characters) / words < limits_[kMinWordLength]) return kMinWordLength;
    if (double(characters) / words > limits_[kMaxWordLength]) return kMaxWordLength;
    if (occurrences(text, "#") / all > limits_[kMaxHashes]) return kMaxHashes;
    if ((occurrences(text, "...") + occurrences(text, "…")) / all > limits_[kMaxEllipses]) return kMaxEllipses;
    double lines = 0, with_bullet = 0, with_ellipsis = 0;
    each_line(text, [&](Text line) {
      line = words_.stripped(line), ++lines;
      with_bullet += starts_with(line, "-") || starts_with(line, "•");
      with_ellipsis += ends_with(line, "...") || ends_with(line, "…");
    });
    if (with_bullet / lines > limits_[kMaxBulletLines]) return kMaxBulletLines;
    if (with_ellipsis / lines > limits_[kMaxEllipsisLines]) return kMaxEllipsisLines;
    if (double(with_letter) / all < limits_[kMinAlphabeticWords]) return kMinAlphabeticWords;
    return lacks_stop_words_ ? kMinStopWords : repetition(text, all);
  }

  Rule repetition(Text text, size_t words) {
    const double characters = count_characters(text);
    const Repeats paragraphs = repeats_between(words_.stripped(text), "\n\n", tally_);
    if (paragraphs.repeated / paragraphs.parts > limits_[kMaxRepeatedParagraphs]) return kMaxRepeatedParagraphs;
    if (paragraphs.repeated_characters / characters > limits_[kMaxRepeatedParagraphText])
      return kMaxRepeatedParagraphText;
    const Repeats lines = repeats_between(text, "\n", tally_);
    if (lines.repeated / lines.parts > limits_[kMaxRepeatedLines]) return kMaxRepeatedLines;
    if (lines.repeated_characters / characters > limits_[kMaxRepeatedLineText]) return kMaxRepeatedLineText;
    if (!is_any_on(kMaxTop2Gram, kLineMaxWordLength)) return kKept;
    if (runs_.words() < words) runs_.clear(), words_.each_word(text, [&](const Word& word) { runs_.add(word); });
    for (Rule rule = kMaxTop2Gram; rule < kLineMaxWordLength; rule = Rule(rule + 1)) {
      runs_.lengthen();
      const double found = rule < kMaxRepeated5Grams ? runs_.commonest(tally_) : runs_.repeated(tally_);
      if (found / characters > limits_[rule]) return rule;
      if (!found) break;  // then no longer run is repeated either
    }
    return kKept;
  }

  Rule c4(Text text, Buffer<uint8_t>& cleaned) {
    const size_t start = cleaned.size();
    Rule rule = kKept;
    size_t sentences = 0;
    each_line(text, [&](Text line) {
      if (rule != kKept || (line = words_.stripped(line)).empty()) return;
      if (!keeps(line, rule)) return void(++removed_lines_);
      if (sentences < limits_[kMinSentences]) sentences += count_sentences(line);
      if (cleaned.size() > start) cleaned.push('\n');
      cleaned.append(bytes_of(line), line.size());
    });
    if (rule != kKept) return rule;
    if (sentences < limits_[kMinSentences]) return kMinSentences;
    const Text left = words_.stripped(view(cleaned.data() + start, cleaned.size() - start));
    if (left.empty()) return kEmpty;
    std::memmove(cleaned.data() + start, left.data(), left.size());
    cleaned.truncate(start + left.size());
    return kKept;
  }

  // Takes the citations out of a line, and tells whether it stays. It sets `rule` if the whole text must go.
  bool keeps(Text& line, Rule& rule) {
    size_t words = 0, longest = 0;
    words_.each_stretch(line, [&](const Word& word) { ++words, longest = std::max(longest, word.characters); });
    if (longest > limits_[kLineMaxWordLength] || words < limits_[kLineMinWords]) return false;
    if (is_on(kRemoveCitations) && has(line, "[")) line = without_citations(line);
    if (is_on(kLineNeedsPunctuation) && !is_punctuated(line)) return false;
    lower_.resize(line.size());
    std::transform(line.begin(), line.end(), lower_.begin(),
                   [](uint8_t byte) { return byte | (uint8_t(byte - 'A') < 26) << 5; });
    if (is_on(kNoLoremIpsum) && has(lower_, "lorem ipsum")) rule = kNoLoremIpsum;
    if (rule != kKept || (is_on(kRemoveJavascriptLines) && has(lower_, "javascript"))) return false;
    if (is_on(kNoCurlyBracket) && has(line, "{")) rule = kNoCurlyBracket;
    return !(is_on(kRemovePolicyLines) && is_about_policy(lower_));
  }

  Text without_citations(Text line) {
    line_.clear();
    for (size_t at; (at = line.find('[')) != Text::npos;) {
      const Text rest = line.substr(at + 1);
      size_t inside = std::min(rest.find_first_not_of("0123456789"), rest.size());
      for (const Text words : {Text("edit"), Text("citation needed")})
        if (starts_with(rest, words)) inside = words.size();
      const bool is_citation = starts_with(rest.substr(inside), "]");
      line_ += line.substr(0, at + !is_citation);
      line = rest.substr(is_citation ? inside + 1 : 0);
    }
    return line_ += line;
  }

  bool is_punctuated(Text line) const {
    if (line.empty() || ends_with(line, "...")) return false;
    if (is_english_) return has(".?!\"'", line.substr(line.size() - 1));
    return words_.last(line).traits & (kEndsSentence | kQuote);
  }

  // Whether it names a site's terms of use, its policy on privacy or cookies, or its use of those.
  static bool is_about_policy(Text line) {
    const auto has_after = [&](Text noun, std::initializer_list<Text> words) {
      for (size_t at = 0; (at = line.find(noun, at)) != Text::npos; ++at)
        for (const Text before : words)
          if (ends_with(line.substr(0, at), before)) return true;
      return false;
    };
    return has_after("policy", {"privacy ", "cookie "}) || has_after("cookies", {"use ", "uses ", "use of "}) ||
           has_after("use", {"terms of "});
  }

  size_t count_sentences(Text line) const {
    size_t count = 1;
    bool has_ended = false;
    words_.each_word(line, [&](const Word& word) {
      if (word.characters == 1 && word.all & kEndsSentence) has_ended = true;
      else if (has_ended && !(word.all & kMark)) has_ended = false, ++count;
    });
    return count;
  }

  Rule fineweb(Text text) {
    if (!is_any_on(kMinPunctuatedLines, kRules)) return kKept;
    const double breaks = occurrences(text, "\n");
    double punctuated = 0, short_lines = 0;
    size_t words = 0;
    Repeats lines;
    tally_.reset(0);
    each_line(text, [&](Text line) {
      if (words_.stripped(line).empty()) return;
      lines.add(line, tally_);
      punctuated += bool(words_.last(line).traits & kEndsSentence);
      short_lines += count_characters(line) <= limits_[kShortLineLength];
      if (!words || breaks / words > limits_[kMaxLineBreaks]) words_.each_word(line, [&](const Word&) { ++words; });
    });
    if (punctuated / lines.parts < limits_[kMinPunctuatedLines]) return kMinPunctuatedLines;
    if (short_lines / lines.parts > limits_[kMaxShortLines]) return kMaxShortLines;
    if (lines.repeated_characters / (count_characters(text) - breaks) > limits_[kMaxDuplicateText])
      return kMaxDuplicateText;
    return breaks / words > limits_[kMaxLineBreaks] ? kMaxLineBreaks : kKept;
  }

  const Words words_;
  const double *const all_limits_, *limits_ = nullptr;
  const bool is_english_, cleans_;
  bool lacks_stop_words_ = false;
  int32_t removed_lines_ = 0;
  Runs runs_;
  Tally tally_;
  std::string without_returns_, line_, lower_;
};

// `offsets` has one more place than there are texts.
inline void judge_all(const Strings& texts, const uint16_t* traits, const double* limits, bool is_english, bool cleans,
                      Verdict* verdicts, int64_t* offsets, Buffer<uint8_t>& cleaned) {
  Judge judge(traits, limits, is_english, cleans);
  for (size_t row = 0; row < texts.count; ++row) {
    verdicts[row] = judge(texts.valid[row] ? texts[row] : Text(), cleaned);
    offsets[row + 1] = cleaned.size();
  }
}

}  // namespace tokenbeam::quality
