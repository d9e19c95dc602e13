// The operations that know the plain modulus t.
#include <algorithm>

#include "ffi/parse/common.h"

namespace jax_he {
namespace {

void parse_plain(Call& call, const RowShape& rows, PlainWork& work) {
  work.log_degree = rows.log_degree;
  work.plain = {call.table(PlainTable::words(rows.limbs)), rows.limbs};
}

}  // namespace

void parse(Call& call, Multiply& work) {
  const RowShape rows = result_rows(call);
  const int limbs = work.limbs = rows.limbs;
  const int extra = work.auxiliary_limbs = call.attribute("auxiliary_limbs", 2 * kMaxLimbs);
  const int moduli = extra + call.attribute("free_moduli", extra < 2 * kMaxLimbs);
  const int special = work.switching.special = call.attribute("special", kMaxLimbs);
  work.x_size = call.operand_axis(0, 4, kMaxSize), work.y_size = call.operand_axis(1, 4, kMaxSize);
  const int sizes = work.x_size + work.y_size;
  call.require(extra >= 1, "multiplication needs auxiliary primes");
  call.require(work.x_size >= 2 && work.y_size >= 2 && sizes <= (special ? 4 : kMaxSize + 1),
               "the ciphertexts have too few or too many polynomials");
  work.out = wide(call.first_result({special ? 2 : sizes - 1, limbs, rows.degree, 2}));
  work.x = call.operand({work.x_size, limbs, rows.degree, 2});
  work.y = call.operand({work.y_size, limbs, rows.degree, 2});
  const int key_limbs = special ? parse_switching(call, 2, rows, work.switching) : 0;
  if (key_limbs) parse_lifting(call, rows, work.switching);
  work.extend = conversion(call, limbs, extra);
  work.divide = conversion(call, limbs, moduli);
  work.restore = conversion(call, moduli, limbs);
  work.basis = scheme_basis(call, rows, limbs, /*twiddles=*/true);
  Lifting& lifting = work.switching.lifting;
  work.auxiliary =
      scheme_basis(call, rows, std::max(extra, lifting.primes), /*twiddles=*/true, "auxiliary_");
  lifting.basis = work.auxiliary;
  if (special) require_key_basis(call, work.basis, key_limbs);
  work.scratch =
      call.scratch(Multiply::scratch_rows(limbs, extra, sizes, special), rows.log_degree);
}

void parse(Call& call, AddMessage& work) {
  const RowShape rows = result_rows(call);
  work.size = call.result_axis(4, kMaxSize);
  work.subtract = call.attribute("subtract", 1);
  work.scalar = call.operand_axis(1, 2, rows.degree) == 1;
  work.ciphertext = call.update({work.size, rows.limbs, rows.degree, 2});
  work.message = call.operand({work.scalar ? 1 : rows.degree, 2});
  parse_plain(call, rows, work);
}

void parse(Call& call, LiftMessage& work) {
  const RowShape rows = result_rows(call);
  work.out = wide(call.first_result({rows.limbs, rows.degree, 2}));
  work.message = call.operand({rows.degree, 2});
  parse_plain(call, rows, work);
}

void parse(Call& call, RoundPhase& work) {
  const RowShape rows = operand_rows(call);
  work.message = wide(call.first_result({rows.degree, 2}));
  work.distance = static_cast<u32*>(call.next_result({rows.degree, 1}));
  work.phase = call.operand({rows.limbs, rows.degree, 2});
  parse_plain(call, rows, work);
}

void parse(Call& call, NoiseBits& work) {
  const RowShape rows = operand_rows(call);
  work.out = static_cast<u32*>(call.first_result({rows.degree, 1}));
  work.phase = call.operand({rows.limbs, rows.degree, 2});
  parse_plain(call, rows, work);
}

}  // namespace jax_he
