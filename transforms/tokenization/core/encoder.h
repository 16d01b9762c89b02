// What every tokenizer shares: a batch of documents in, one flat run of ids out.
#pragma once

#include <memory>
#include <stdexcept>

#include "../../native/buffer.h"
#include "../../native/bytes.h"
#include "word_starts.h"

namespace tokenbeam {

struct EncodeOptions {
  int64_t bos = -1, eos = -1;  // negative for none
  int64_t max_length = -1;     // counts BOS and EOS
  bool match_special = false;
};

// Holds one thread's cache and scratch memory. Results stay valid until the next call.
class Encoder {
 public:
  // Positions inside a document are 32 bits wide, and NFC can triple its size.
  static constexpr size_t kMaxDocumentBytes = 1 << 30;

  virtual ~Encoder() = default;

  // Writes texts.count + 1 offsets, and returns how many documents were truncated.
  virtual size_t encode_batch(const Strings& texts, const EncodeOptions& options, int64_t* offsets) = 0;
  virtual std::string_view id_bytes() const = 0;
  // The next batch's ids go there, if they fit. The caller keeps the memory until it has called this again.
  virtual void write_to(void* memory, size_t bytes) = 0;
};

// A batch's ids. They may have holes for a while, so the ends of the latest documents are not final.
template <class Id>
struct Output : Buffer<Id> {
  int64_t *open_ends = nullptr, *last_end = nullptr;

  // Notes that the ids from `first` to `last` are moved to `to`. The calls go from left to right.
  void move_ends(int64_t first, int64_t last, int64_t to) {
    for (; open_ends <= last_end && *open_ends <= last; ++open_ends) {
      if (*open_ends >= first) *open_ends += to - first;
    }
  }
};

template <class Id>
class EncoderOf : public Encoder {
 public:
  size_t encode_batch(const Strings& texts, const EncodeOptions& options, int64_t* offsets) final {
    size_t truncated = 0;
    ids_.clear();
    *(ids_.open_ends = ids_.last_end = offsets) = 0;
    for (size_t row = 0; row < texts.count; ++row) {
      if (texts.valid[row]) {
        if (options.bos >= 0) ids_.push(options.bos);
        const size_t readable = texts.offsets[texts.count] - texts.offsets[row + 1] + texts.spare;
        if (!texts[row].empty()) encode(readable >= kTextPadding ? texts[row] : padded(texts[row]), options);
        const auto limit = [&] { return size_t(offsets[row] + options.max_length - (options.eos >= 0)); };
        if (options.max_length >= 0 && ids_.size() > limit()) {
          fill_holes();
          truncated += ids_.size() > limit();
          ids_.truncate(std::min(ids_.size(), limit()));
        }
        if (options.eos >= 0) ids_.push(options.eos);
      }
      *++ids_.last_end = ids_.size();
    }
    fill_holes();
    last_text_.release();
    return truncated;
  }

  std::string_view id_bytes() const final {
    return view(reinterpret_cast<const uint8_t*>(ids_.data()), ids_.size() * sizeof(Id));
  }
  void write_to(void* memory, size_t bytes) final { ids_.borrow(memory, bytes); }

 protected:
  // Appends to `ids_`. The text is not empty, and kTextPadding bytes behind it are readable.
  virtual void encode_document(std::string_view text, bool match_special) = 0;
  // Completes `ids_`, for an encoder that puts work off.
  virtual void fill_holes() {}

  Output<Id> ids_;

 private:
  void encode(std::string_view text, const EncodeOptions& options) {
    if (text.size() > kMaxDocumentBytes) throw std::invalid_argument("a document is larger than 1 GiB");
    encode_document(text, options.match_special);
  }

  std::string_view padded(std::string_view text) {
    uint8_t* copy = last_text_.room(text.size() + kTextPadding);
    std::memset(std::copy(text.begin(), text.end(), copy), 0, kTextPadding);
    return view(copy, text.size());
  }

  Buffer<uint8_t> last_text_;
};

// Immutable once built, and shared by all threads.
class Model {
 public:
  virtual ~Model() = default;
  // `wide` asks for 32-bit ids. The model must outlive the encoder.
  virtual Encoder* new_encoder(bool wide, bool vector) const = 0;
};

}  // namespace tokenbeam
