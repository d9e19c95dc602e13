// How kernels find their rows: the residues of one polynomial modulo one prime.
#pragma once

#include "jax_he/operations.h"

namespace jax_he::cuda {

// Division by a constant, since the GPU has no instruction for it.
struct Divisor {
  u64 value, reciprocal;

  static Divisor of(u64 value) { return {value, ~u64{0} / value}; }
  // Takes x below 2^63, for which the product falls short of the quotient by less than 1.
  JAX_HE_INLINE u64 divide(u64 x) const {
    const u64 quotient = mul_high(x, reciprocal);
    return quotient + (x - quotient * value >= value);
  }
};

// A list of polynomials, called items, in an operand or in scratch. Strides count bytes.
struct Rows {
  // A term adds `element / divisor * stride` to an element's address. A broadcast operand needs
  // `element / divisor % size * stride`, which is the difference of two such terms.
  struct Term {
    Divisor divisor;
    i64 stride;
  };

  const char* data;  // null: no rows
  i64 first;         // the batch element of item 0
  i64 element_stride, poly_stride, limb_stride;
  u32 polys;  // items in each batch element
  int term_count;
  Divisor by_polys;
  Term terms[2 * Operand::kMaxRuns];

  JAX_HE_INLINE explicit operator bool() const { return data; }

  template <class Word = u64>
  JAX_HE_INLINE Word* at(i64 element, u32 poly, int limb) const {
    element += first;
    i64 offset = element * element_stride + poly * poly_stride + limb * limb_stride;
#pragma unroll 1
    for (int t = 0; t < term_count; ++t)
      offset += i64(terms[t].divisor.divide(element)) * terms[t].stride;
    return reinterpret_cast<Word*>(const_cast<char*>(data) + offset);
  }
  JAX_HE_INLINE i64 element_of(i64 item) const { return polys == 1 ? item : by_polys.divide(item); }
  template <class Word = u64>
  JAX_HE_INLINE Word* at(i64 item, int limb) const {
    const i64 element = element_of(item);
    return at<Word>(element, u32(item) - u32(element) * polys, limb);
  }

  // `count` of each element's polynomials, from number `start` on.
  Rows select(int start, int count) const {
    Rows part = skip_bytes(start * poly_stride);
    part.polys = count, part.by_polys = Divisor::of(count);
    return part;
  }
  Rows from_limb(int limb) const { return skip_bytes(limb * limb_stride); }
  Rows from_element(i64 element) const {
    Rows rest = *this;
    rest.first += element;
    return rest;
  }
  // Reads the first polynomial's rows as gadget digits: row d becomes polynomial d, and gives the
  // same words for every limb.
  Rows as_digits(int dnum) const {
    Rows digits = select(0, dnum);
    digits.poly_stride = limb_stride, digits.limb_stride = 0;
    return digits;
  }

 private:
  Rows skip_bytes(i64 bytes) const {
    Rows rest = *this;
    rest.data += bytes;
    return rest;
  }
};

inline i64 row_bytes(const Basis& basis) { return basis.degree() * (basis.narrow() ? 4 : 8); }

// A dense array whose elements are [polys, limbs, N].
inline Rows rows_of(const void* data, int polys, int limbs, i64 row_bytes) {
  const i64 poly_bytes = limbs * row_bytes;
  const Rows rows{.data = static_cast<const char*>(data),
                  .element_stride = polys * poly_bytes,
                  .poly_stride = poly_bytes,
                  .limb_stride = row_bytes};
  return rows.select(0, polys);
}

// The same for an operand, which may be broadcast.
inline Rows rows_of(const Operand& operand, int polys, int limbs, i64 row_bytes) {
  Rows rows = rows_of(operand.data, polys, limbs, row_bytes);
  rows.element_stride = 0;
  for (int r = 0; r < operand.run_count; ++r) {
    const auto [divisor, size, stride] = operand.runs[r];
    if (divisor == 1)
      rows.element_stride = stride;
    else
      rows.terms[rows.term_count++] = {Divisor::of(divisor), stride};
    if (size) rows.terms[rows.term_count++] = {Divisor::of(divisor * size), -size * stride};
  }
  return rows;
}

// The first `elements` of x, then as many of y, as one list. Gives no rows if either is broadcast,
// or if their layouts differ.
inline Rows concatenate(const Rows& x, const Rows& y, i64 elements) {
  if (x.term_count || y.term_count || x.polys != y.polys || x.element_stride != y.element_stride)
    return {};
  Rows both = x;
  both.data = x.at<char>(0, 0, 0), both.first = 0;
  both.terms[both.term_count++] = {Divisor::of(elements),
                                   y.at<char>(0, 0, 0) - x.at<char>(elements, 0, 0)};
  return both;
}

// The primes that rows 0, 1, ... are taken modulo: the first `leading` of the basis, and then its
// last `count - leading`, which are the special primes.
struct Primes {
  Basis basis;
  int count, leading;

  JAX_HE_INLINE int operator[](int limb) const {
    return limb < leading ? limb : limb + basis.count - count;
  }
  JAX_HE_INLINE const Limb& limb(int limb) const { return basis.limbs[(*this)[limb]]; }
};

inline Primes leading(const Basis& basis, int count) {
  return {.basis = basis, .count = count, .leading = count};
}

// Calls `visit(limb, primes)` for each run of rows, from `limb` on, whose primes are neighbours in
// the basis and share an arithmetic.
template <class Visit>
void for_runs(const Primes& primes, Visit visit) {
  for (int limb = 0, count; limb < primes.count; limb += count) {
    const int first = primes[limb];
    for (count = 1; limb + count < primes.count; ++count)
      if (primes[limb + count] != first + count ||
          primes.basis.is_wide(first + count) != primes.basis.is_wide(first))
        break;
    visit(limb, leading(primes.basis.run_from(first), count));
  }
}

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

// Splits the batch into equal chunks that fit the scratch, where each element needs `rows` rows.
// Calls `run(first, elements, arena)` on each.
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
