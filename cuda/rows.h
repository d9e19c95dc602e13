// How kernels find their rows: the residues of one polynomial modulo one prime.
#pragma once

#include "jax_he/operations.h"

namespace jax_he::cuda {

// A list of polynomials, called items, in an operand or in scratch. Strides count bytes.
struct Rows {
  Operand operand;  // null data: no rows
  i64 first;        // the batch element of item 0
  u32 polys;        // items in each batch element
  i64 poly_stride, limb_stride;

  JAX_HE_INLINE explicit operator bool() const { return operand.data; }

  template <class Word = u64>
  JAX_HE_INLINE Word* at(i64 element, u32 poly, int limb) const {
    const char* row = operand.at<char>(first + element) + poly * poly_stride + limb * limb_stride;
    return reinterpret_cast<Word*>(const_cast<char*>(row));
  }
  // Elements of several items come in chunks that fit scratch, so 32 bits count those.
  template <class Word = u64>
  JAX_HE_INLINE Word* at(i64 item, int limb) const {
    return polys == 1 ? at<Word>(item, 0, limb)
                      : at<Word>(u32(item) / polys, u32(item) % polys, limb);
  }

  // `count` of each element's polynomials, from number `start` on.
  Rows select(int start, int count) const {
    Rows part = skip_bytes(start * poly_stride);
    part.polys = count;
    return part;
  }
  Rows from_limb(int limb) const { return skip_bytes(limb * limb_stride); }
  Rows from_element(i64 element) const {
    Rows rest = *this;
    rest.first += element;
    return rest;
  }
  // Each row of the one selected polynomial becomes an item, with the same words for every limb.
  Rows as_digits(int count) const { return {operand, first, u32(count), limb_stride, 0}; }

 private:
  Rows skip_bytes(i64 bytes) const {
    Rows rest = *this;
    rest.operand.data = static_cast<const char*>(operand.data) + bytes;
    return rest;
  }
};

inline i64 row_bytes(const Basis& basis) { return basis.degree() * (basis.narrow() ? 4 : 8); }

// An operand whose elements are [polys, limbs, N].
inline Rows rows_of(const Operand& operand, int polys, int limbs, i64 row_bytes) {
  return {operand, 0, u32(polys), limbs * row_bytes, row_bytes};
}

// The same for a dense array.
inline Rows rows_of(const void* data, int polys, int limbs, i64 row_bytes) {
  return rows_of(Operand{data, 0, 1, {{1, 0, polys * limbs * row_bytes}}}, polys, limbs, row_bytes);
}

// The primes that rows 0, 1, ... are taken modulo: `leading` first ones, then the basis's last.
struct Primes {
  Basis basis;
  int count, leading;

  JAX_HE_INLINE int operator[](int limb) const {
    return limb < leading ? limb : limb + basis.count - count;
  }
  JAX_HE_INLINE const Limb& limb(int limb) const { return basis.limbs[(*this)[limb]]; }
};

inline Primes leading(const Basis& basis, int count) { return {basis, count, count}; }

// Shares out scratch between the arrays of one chunk of the batch.
class Arena {
 public:
  Arena(const Scratch& scratch, i64 row_bytes, i64 elements)
      : next_(reinterpret_cast<char*>(scratch.data)), row_bytes_(row_bytes), elements_(elements) {}

  Rows take(int polys, int limbs) {
    const Rows rows = rows_of(next_, polys, limbs, row_bytes_);
    next_ += elements_ * polys * limbs * row_bytes_;
    return rows;
  }

 private:
  char* next_;
  i64 row_bytes_, elements_;
};

// Calls `run(first, elements, arena)` on equal chunks that fit scratch at `rows` an element.
template <class Run>
void for_chunks(i64 batch, const Scratch& scratch, i64 rows, const Basis& basis, Run run) {
  const i64 most = scratch.rows / rows, chunks = (batch + most - 1) / most;
  for (i64 chunk = 0, first = 0; chunk < chunks; ++chunk) {
    const i64 elements = (batch - first) / (chunks - chunk);
    run(first, elements, Arena(scratch, row_bytes(basis), elements));
    first += elements;
  }
}

}  // namespace jax_he::cuda
