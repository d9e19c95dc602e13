// Residues to a stream of bits and back, for host and device.
//
// The layout is an operand, so that one program serves all parameters. No handler can check its
// values, so every index is bounded here: a senseless layout gives senseless words and no more.
#pragma once

#include "jax_he/operations.h"

namespace jax_he::packing {

constexpr int kLogWordBits = 5, kWordBits = 1 << kLogWordBits;

// One polynomial's residues modulo one prime.
struct Row {
  u64 first, count;  // of its residues that the layout covers
  u64 start, end;    // of its words in the stream
  u64 largest, mask;
  int width;
};

class Layout {
 public:
  JAX_HE_INLINE Layout(const PackingWork& work, i64 element) {
    const u64* header = work.layout.at(element);
    log_degree_ = clamp(header[0], 0, kMaxLogDegree);
    limbs_ = clamp(header[1], 1, kMaxChainLimbs);
    count_ = clamp(header[2], 0, work.residues);
    entries_ = reinterpret_cast<const Entry*>(header + PackingWork::kColumns);
    period_ = clamp(entries_[limbs_ - 1].end, 1, UINT32_MAX);
  }

  JAX_HE_INLINE u32 count() const { return count_; }

  JAX_HE_INLINE Row row_of_residue(u32 index) const {
    const u32 number = index >> log_degree_;
    return row(number / limbs_, number % limbs_);
  }

  JAX_HE_INLINE Row row_of_word(u32 word) const {
    const u32 place = word % period_;
    u32 low = 0, high = limbs_ - 1;
    while (low < high) {
      const u32 middle = (low + high) / 2;
      entries_[middle].end > place ? high = middle : low = middle + 1;
    }
    return row(word / period_, low);
  }

 private:
  struct Entry {
    u64 end, width, largest;
  };

  JAX_HE_INLINE static u64 clamp(u64 x, u64 least, u64 most) {
    return x < least ? least : x > most ? most : x;
  }

  JAX_HE_INLINE Row row(u64 polynomial, u32 limb) const {
    const Entry& entry = entries_[limb];
    const u64 first = (polynomial * limbs_ + limb) << log_degree_, base = polynomial * period_;
    const int width = clamp(entry.width, 1, 64);
    return {.first = first,
            .count = first < count_ ? clamp(count_ - first, 0, u64{1} << log_degree_) : 0,
            .start = base + (limb ? u32(entries_[limb - 1].end) : 0),
            .end = base + u32(entry.end),
            .largest = entry.largest,
            .mask = ~u64{0} >> (64 - width),
            .width = width};
  }

  const Entry* entries_;
  u32 log_degree_, limbs_, count_, period_;
};

// Writes the words of the stream from `word` to `last`, and says whether a residue was too large.
template <class Word>
JAX_HE_INLINE bool pack(const Pack& work, i64 element, u32 word, u32 last) {
  const Layout layout(work, element);
  const Word* in = work.in.at<Word>(element);
  u32* out = work.out + element * work.residues * work.words;
  bool fault = false;
  while (word < last) {
    const Row row = layout.row_of_word(word);
    // A row has at most 2^23 bits.
    const u32 bit = u32(word - row.start) << kLogWordBits, skipped = bit % row.width;
    u64 index = bit / row.width;
    const auto next = [&]() -> u128 {
      const u64 residue = index < row.count ? in[row.first + index] : 0;
      fault |= residue > row.largest, ++index;
      return residue & row.mask;
    };
    u128 pending = next() >> skipped;
    int bits = row.width - skipped;
    do {
      for (; bits < kWordBits; bits += row.width) pending |= next() << bits;
      out[word] = u32(pending);
      pending >>= kWordBits, bits -= kWordBits;
    } while (++word < last && word < row.end);
  }
  return fault;
}

// Writes the residues from `index` to `last`, and says whether one is too large.
template <class Word>
JAX_HE_INLINE bool unpack(const Unpack& work, i64 element, u32 index, u32 last) {
  const Layout layout(work, element);
  const u32* in = work.in.at<u32>(element);
  Word* out = reinterpret_cast<Word*>(work.out) + element * work.residues;
  // The mask removes whatever a repeated last word adds to a residue that lies within the stream.
  const u64 last_word = u64{work.residues} * work.words - 1;
  const auto word_at = [&](u64 word) -> u64 { return in[word < last_word ? word : last_word]; };
  bool fault = false;
  while (index < last && index < layout.count()) {
    const Row row = layout.row_of_residue(index);
    const u64 end = row.first + row.count < last ? row.first + row.count : last;
    u64 bit = (row.start << kLogWordBits) + (index - row.first) * row.width;
    for (; index < end; ++index, bit += row.width) {
      const u64 word = bit >> kLogWordBits, shift = bit % kWordBits;
      const u64 above = word_at(word + 1) | word_at(word + 2) << kWordBits;
      const u64 residue = (word_at(word) >> shift | above << (kWordBits - shift)) & row.mask;
      fault |= residue > row.largest;
      out[index] = Word(residue);
    }
  }
  for (; index < last; ++index) out[index] = 0;
  return fault;
}

}  // namespace jax_he::packing
