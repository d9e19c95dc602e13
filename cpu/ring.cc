// Operations that treat each row by itself.
#include "cpu/kernels.h"
#include "cpu/team.h"

namespace jax_he::cpu {
namespace {

// Calls `body(kernels_of, out)` with the word type of the basis. `kernels_of` takes a prime's
// number.
template <class Operation, class Body>
void with_words(const Operation& work, Body body) {
  const Kernels& kernels = kernels_for(work, work.basis.log_degree);
  if (work.basis.narrow())
    return body([&](int) -> auto& { return kernels.narrow; }, static_cast<u32*>(work.out));
  body([&](int prime) -> auto& { return kernels.of(work.basis, prime); },
       static_cast<u64*>(work.out));
}

// Row `limb` of one batch element.
struct RowIndex {
  i64 element;
  int limb;

  template <class Word>
  const Word* in(const Operand& operand, i64 length, const Word* /*like*/) const {
    return operand.at<Word>(element) + limb * length;
  }
};

// Calls `body(kernels, row, out)` for each row of the result.
template <class Operation, class Body>
void for_each_row(const Operation& work, const Workers& workers, i64 cost, Body body) {
  with_words(work, [&](auto kernels_of, auto* out) {
    Team(workers).for_each(work.batch * work.limbs, cost, [&](i64 index, int) {
      const RowIndex row{index / work.limbs, int(index % work.limbs)};
      body(kernels_of(row.limb), row, out + index * work.basis.degree());
    });
  });
}

// Value i is the polynomial at root^(2 * rev(i) + 1).
template <class Word>
void permute_values(const Word* in, u32 element, int log_degree, Word* out) {
  for (u32 i = 0; i < 1u << log_degree; ++i)
    out[i] = in[Automorphism::source(i, element, log_degree)];
}

}  // namespace

void run(const Transform& work, const Workers& workers) {
  const Basis& basis = work.basis;
  for_each_row(work, workers, transform_cost(basis.log_degree),
               [&](const auto& kernels, RowIndex row, auto* out) {
                 const auto transform = work.inverse ? kernels.inverse : kernels.forward;
                 transform({basis, row.limb}, row.in(work.in, basis.degree(), out), out);
               });
}

void run(const Pointwise& work, const Workers& workers) {
  const i64 degree = work.basis.degree();
  for_each_row(work, workers, degree, [&](const auto& kernels, RowIndex row, auto* out) {
    const Limb& limb = work.basis.limbs[row.limb];
    const auto* a = row.in(work.a, degree, out);
    if (!work.scalar) return kernels.multiply(limb, a, row.in(work.b, degree, out), out, degree);
    kernels.scale(limb.q, a, multiplier(*row.in(work.b, 1, out), limb), 0, out, degree);
  });
}

void run(const Product& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const i64 degree = basis.degree(), cost = 3 * transform_cost(basis.log_degree);
  with_words(work, [&](auto kernels_of, auto* result) {
    const auto multiply_row = [&](i64 index, int worker) {
      const RowIndex row{index / work.limbs, int(index % work.limbs)};
      const Prime prime(basis, row.limb);
      const auto& kernels = kernels_of(row.limb);
      auto* out = result + index * degree;
      const auto* b = row.in(work.b, degree, out);
      if (!work.b_transformed) {
        auto* transformed = reinterpret_cast<decltype(out)>(work.scratch.data + worker * degree);
        kernels.forward(prime, b, transformed);
        b = transformed;
      }
      kernels.forward(prime, row.in(work.a, degree, out), out);
      kernels.multiply(prime.limb, out, b, out, degree);
      kernels.inverse(prime, out, out);
    };
    Team(workers).at_most(work.scratch.rows).for_each(work.batch * work.limbs, cost, multiply_row);
  });
}

void run(const Automorphism& work, const Workers& workers) {
  const Basis& basis = work.basis;
  for_each_row(
      work, workers, 4 * basis.degree(), [&](const auto& kernels, RowIndex row, auto* out) {
        const auto* in = row.in(work.in, basis.degree(), out);
        if (work.transformed) return permute_values(in, work.element, basis.log_degree, out);
        kernels.automorphism(basis.limbs[row.limb].q, work.element, basis.log_degree, in, out);
      });
}

}  // namespace jax_he::cpu
