// The operations on polynomials.
#include "ffi/parse/common.h"

namespace jax_he {
namespace {

void parse_words(Call& call, const RowShape& rows, WordsWork& work) {
  work.is_signed = call.attribute("signed", 1);
  work.basis = ring_basis(call, rows, /*twiddles=*/false);
  call.require(work.basis.count == rows.limbs, "there must be a row for each prime of the basis");
}

}  // namespace

void parse(Call& call, Twiddles& work) {
  const int log_degree = call.attribute("log_degree", kMaxLogDegree);
  call.require(log_degree >= 1, "the degree must be at least 2");
  const Basis& basis = work.basis = call.basis(log_degree, 0, /*twiddles=*/false);
  work.out =
      call.first_result({basis.twiddle_planes(basis.count), twiddle_entries(basis.degree()), 2});
  call.require(call.batch() == 1, "twiddles have no batch");
}

void parse(Call& call, Transform& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.inverse = call.attribute("inverse", 1);
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.in = call.operand({rows.limbs, rows.degree, rows.words});
  call.require(work.in.elements == call.batch(), "the operand must not be broadcast");
  work.basis = ring_basis(call, rows, /*twiddles=*/true);
}

void parse(Call& call, Pointwise& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.scalar = call.operand_axis(1, 2, rows.degree) == 1;
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.a = call.operand({rows.limbs, rows.degree, rows.words});
  work.b = call.operand({rows.limbs, work.scalar ? 1 : rows.degree, rows.words});
  work.basis = ring_basis(call, rows, /*twiddles=*/false);
}

void parse(Call& call, Product& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.b_transformed = call.attribute("b_transformed", 1);
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.a = call.operand({rows.limbs, rows.degree, rows.words});
  work.b = call.operand({rows.limbs, rows.degree, rows.words});
  work.basis = ring_basis(call, rows, /*twiddles=*/true);
  work.scratch = call.scratch(Product::scratch_rows(rows.limbs), rows.log_degree);
}

void parse(Call& call, Automorphism& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.element = galois_element(call, rows, /*allow_zero=*/false);
  work.transformed = call.attribute("transformed", 1);
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.in = call.operand({rows.limbs, rows.degree, rows.words});
  work.basis = ring_basis(call, rows, /*twiddles=*/false);
}

void parse(Call& call, FromWords& work) {
  const RowShape rows = result_rows(call);
  work.count = call.operand_axis(0, 2, kMaxAxis);
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.in = call.operand({rows.degree, work.count, 1});
  parse_words(call, rows, work);
}

void parse(Call& call, ToWords& work) {
  RowShape rows = operand_rows(call);
  rows.words = call.operand_axis(0, 1, 2);
  work.count = call.result_axis(2, 2 * rows.limbs);
  work.out = static_cast<u32*>(call.first_result({rows.degree, work.count, 1}));
  work.in = call.operand({rows.limbs, rows.degree, rows.words});
  work.inverses = reinterpret_cast<const Multiplier*>(call.table(2 * rows.limbs * rows.limbs));
  parse_words(call, rows, work);
}

void parse(Call& call, Dgt& work) {
  const RowShape rows = result_rows(call);
  const Call::Shape core = {rows.limbs, rows.degree, rows.words};
  work.kind = Dgt::Kind(call.attribute("kind", Dgt::kProduct));
  work.limbs = rows.limbs, work.levels = rows.log_degree - 1, work.narrow = rows.words == 1;
  work.out = call.first_result(core);
  call.require(call.batch() <= INT32_MAX, "the batch has too many polynomials");
  work.a = call.operand(core);
  work.b = work.kind >= Dgt::kPointwise ? call.operand(core) : work.a;
  work.table = call.table(rows.limbs * work.table_words());
  if (const i64 words = Dgt::scratch_words(work.kind, rows.limbs, rows.degree, rows.words))
    work.scratch = call.next_result({words, 2});
}

void parse(Call& call, Convert& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.log_degree = rows.log_degree;
  work.has_own = call.attribute("has_own", 1);
  const Correction last = work.has_own ? Correction::kNone : Correction::kRounded;
  work.correction = Correction(call.attribute("correction", i64(last)));
  const i64 in_limbs = call.operand_axis(0, 3, kMaxChainLimbs);
  const int sources = in_limbs - (work.has_own ? rows.limbs : 0);
  call.require(sources >= 1, "a conversion needs a source prime");
  call.require(sources <= kMaxLimbs, "a conversion takes at most 64 source primes");
  work.out = wide(call.first_result({rows.limbs, rows.degree, 2}));
  work.in = call.operand({in_limbs, rows.degree, 2});
  work.conversion = conversion(call, sources, rows.limbs);
}

void parse(Call& call, MatrixProduct& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.polys = call.result_axis(4, kMaxAxis), work.outputs = call.result_axis(5, kMaxAxis);
  work.inputs = call.operand_axis(1, 5, kMaxAxis);
  work.out = wide(call.first_result({work.outputs, work.polys, rows.limbs, rows.degree, 2}));
  work.weights = call.operand({work.outputs, work.inputs, rows.limbs, 2});
  work.in = call.operand({work.inputs, work.polys, rows.limbs, rows.degree, 2});
  work.basis = chain_basis(call, rows, rows.limbs, /*twiddles=*/false);
}

void parse(Call& call, InnerProduct& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.terms = call.operand_axis(0, 5, 1 << 30);
  work.a_size = call.operand_axis(0, 4, kMaxSize);
  work.b_size = call.operand_axis(1, 4, work.a_size == 2 ? 2 : 1);
  work.out = wide(call.first_result({work.a_size + work.b_size - 1, rows.limbs, rows.degree, 2}));
  work.a = call.operand({work.terms, work.a_size, rows.limbs, rows.degree, 2});
  if (work.a_size == 2 && work.b_size == 1)
    work.log_run = rows.log_degree - __builtin_ctzll(call.operand_axis(1, 2, rows.degree));
  work.b = call.operand({work.terms, work.b_size, rows.limbs, rows.degree >> work.log_run, 2});
  work.basis = chain_basis(call, rows, rows.limbs, /*twiddles=*/false);
}

void parse(Call& call, Affine& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.terms = call.operand_axis(0, 4, 1 + Affine::kMaxTerms) - 1;
  call.require(work.terms >= 1 && rows.degree >= 4, "needs a pair, and a degree of at least 4");
  work.out = wide(call.first_result({2, rows.limbs, rows.degree, 2}));
  work.weights = call.operand({1 + work.terms, rows.limbs, 2, 2});
  for (int k = 0; k < work.terms; ++k) work.in[k] = call.operand({2, rows.limbs, rows.degree, 2});
  work.basis = chain_basis(call, rows, rows.limbs, /*twiddles=*/false);
}

}  // namespace jax_he
