// The vector paths of folding text and of splitting it into words, 64 bytes at a time.
#pragma once

#include "transforms/native/bytes.h"
#include "transforms/native/simd.h"

namespace tokenbeam {

constexpr size_t kBlockBytes = 64;

#ifdef TOKENBEAM_VECTOR
BEGIN_VECTOR_CODE

// Does what WordFolder's table does for ASCII, and returns the new end of the output. Returns null for a block with
// an apostrophe or any other character. It reads, and writes, up to two blocks.
inline uint8_t* fold_plain_block(const uint8_t* at, uint8_t* out, bool in_word) {
  const Bytes64 block(at);
  if (block.having<0x80>() | block.equal('\'') | block.equal('`')) return nullptr;
  const uint64_t letters = block.between('a', 'z') | block.between('A', 'Z') | block.between('0', '9');
  *out = ' ';
  out += in_word & ~letters & 1;
  uint64_t lasts = letters & ~(letters >> 1);
  for (uint64_t firsts = letters & ~(letters << 1); firsts; firsts &= firsts - 1, lasts &= lasts - 1) {
    const size_t first = __builtin_ctzll(firsts), size = __builtin_ctzll(lasts) + 1 - first;
    for (size_t done = 0; done < size; done += 32) {
      uint8_t __attribute__((vector_size(32))) bytes;
      std::memcpy(&bytes, at + first + done, sizeof bytes);
      bytes |= 0x20;  // which digits have already
      std::memcpy(out + done, &bytes, sizeof bytes);
    }
    out += size;
    *out++ = ' ';
  }
  return out - (letters >> 63);  // the last word may go on
}

// Writes the offset after each space of the block at `offset`, and returns the new end of the output.
inline size_t* split_block(const uint8_t* text, size_t offset, size_t* out) {
  for (uint64_t spaces = Bytes64(text + offset).equal(' '); spaces; spaces &= spaces - 1)
    *out++ = offset + __builtin_ctzll(spaces) + 1;
  return out;
}

END_VECTOR_CODE
#else

// Never called, since there is no vector unit.
inline uint8_t* fold_plain_block(const uint8_t*, uint8_t*, bool) { return nullptr; }
inline size_t* split_block(const uint8_t*, size_t, size_t* out) { return out; }

#endif

}  // namespace tokenbeam
