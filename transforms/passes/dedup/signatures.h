// MinHash signatures of documents, as one key for each band. Documents that share a key are worth comparing.
#pragma once

#include <vector>

#include "documents.h"

namespace tokenbeam {

constexpr size_t kBands = 16;
// The first key is the hash of the text itself. The key 0 stands for none.
constexpr size_t kKeys = kBands + 1;

// One hash function, or its lowest value, for each band.
struct BandValues {
  uint32_t of[kBands];
};

// The functions are products with odd factors, which is enough for hashes that are random already.
[[gnu::always_inline]] inline void lower_minima(const std::vector<uint32_t>& hashes, const BandValues& factors,
                                                BandValues& minima) {
  typedef uint32_t Lanes __attribute__((vector_size(32)));
  const auto lanes = [](const BandValues& values, size_t half) { return values.of + 8 * half; };
  Lanes factors0, factors1, lowest0, lowest1;
  std::memcpy(&factors0, lanes(factors, 0), 32), std::memcpy(&factors1, lanes(factors, 1), 32);
  std::memcpy(&lowest0, lanes(minima, 0), 32), std::memcpy(&lowest1, lanes(minima, 1), 32);
  for (const uint32_t hash : hashes) {
    const Lanes values0 = factors0 * hash, values1 = factors1 * hash;
    lowest0 = values0 < lowest0 ? values0 : lowest0;
    lowest1 = values1 < lowest1 ? values1 : lowest1;
  }
  std::memcpy(minima.of, &lowest0, 32), std::memcpy(minima.of + 8, &lowest1, 32);
}

#ifdef TOKENBEAM_VECTOR
BEGIN_VECTOR_CODE
#endif
inline void lower_minima_with_vectors(const std::vector<uint32_t>& hashes, const BandValues& factors,
                                      BandValues& minima) {
  lower_minima(hashes, factors, minima);
}
#ifdef TOKENBEAM_VECTOR
END_VECTOR_CODE
#endif

class Signer {
 public:
  Signer(const WordFolder& folder, size_t hashes_in_band)
      : folder_(folder), factors_(hashes_in_band), minima_(hashes_in_band) {
    uint64_t state = 0;
    for (BandValues& factors : factors_)
      for (uint32_t& factor : factors.of) state += kOddA, factor = fold_multiply(state, state ^ kOddB) | 1;
  }

  // Writes kKeys keys for each document.
  void sign(const Documents& documents, uint64_t* keys) {
    for (size_t row = 0; row < documents.texts.count; ++row, keys += kKeys) {
      std::fill(keys, keys + kKeys, 0);
      if (!documents.texts.valid[row]) continue;
      const std::string_view text = documents.texts[row];
      keys[0] = fold_multiply(hash_bytes(bytes_of(text), text.size()) ^ kOddA, kOddB) | 1;
      for (BandValues& minima : minima_) std::fill_n(minima.of, kBands, ~0u);
      if (!add_runs(documents.body(row))) continue;
      // Half of the bands tell apart the chats that share a long prompt, and half those that share an answer.
      write_bands(0, keys + 1);
      if (add_runs(documents.prompt(row))) write_bands(kBands / 2, keys + 1);
    }
  }

 private:
  // Returns whether the text has a run.
  bool add_runs(std::string_view text) {
    bool has_run = false;
    for (window_.restart(); !text.empty();) {
      folder_.fold_slice(text, window_.words);
      window_.advance(text.empty());
      hashes_.resize(window_.starts_of(kRunWords));
      for (size_t word = 0; word < hashes_.size(); ++word) hashes_[word] = window_.hash(word, kRunWords) | 1;
      for (size_t row = 0; row < factors_.size(); ++row) {
        if (has_vectors_) lower_minima_with_vectors(hashes_, factors_[row], minima_[row]);
        else lower_minima(hashes_, factors_[row], minima_[row]);
      }
      has_run |= !hashes_.empty();
    }
    return has_run;
  }

  void write_bands(size_t first, uint64_t* keys) const {
    for (size_t band = first; band < kBands; ++band) {
      uint64_t key = (band + 1) * kOddA;
      for (const BandValues& minima : minima_) key = fold_multiply(key ^ minima.of[band], kOddB);
      keys[band] = key | 1;
    }
  }

  const WordFolder& folder_;
  std::vector<BandValues> factors_, minima_;
  std::vector<uint32_t> hashes_;
  WordWindow window_{kRunWords};
  bool has_vectors_ = has_vector_unit();
};

}  // namespace tokenbeam
