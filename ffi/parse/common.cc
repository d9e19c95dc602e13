#include "ffi/parse/common.h"

namespace jax_he {
namespace {

RowShape make_rows(Call& call, i64 limbs, i64 degree, i64 words) {
  call.require(degree >= 2 && !(degree & (degree - 1)), "the degree must be a power of two");
  return {int(limbs), __builtin_ctzll(degree), degree, words};
}

}  // namespace

RowShape result_rows(Call& call, int most) {
  return make_rows(call, call.result_axis(3, most), call.result_axis(2, 1 << kMaxLogDegree),
                   call.result_axis(1, 2));
}

RowShape operand_rows(Call& call, int most) {
  return make_rows(call, call.operand_axis(0, 3, most), call.operand_axis(0, 2, 1 << kMaxLogDegree),
                   2);
}

Basis ring_basis(Call& call, const RowShape& rows, bool twiddles) {
  const Basis basis = call.basis(rows.log_degree, rows.limbs, twiddles);
  call.require(basis.narrow() == (rows.words == 1), "the word size must suit the arithmetic");
  return basis;
}

Basis chain_basis(Call& call, const RowShape& rows, int limbs, bool twiddles,
                  const std::string& prefix) {
  const Basis basis = call.basis(rows.log_degree, limbs, twiddles, prefix);
  call.require(!basis.narrow() && basis.bits <= 60, "needs 64-bit words and primes below 2^60");
  return basis;
}

Basis scheme_basis(Call& call, const RowShape& rows, int limbs, bool twiddles,
                   const std::string& prefix) {
  const Basis basis = chain_basis(call, rows, limbs, twiddles, prefix);
  call.require(!basis.mixed(), "needs one arithmetic for all primes");
  return basis;
}

Conversion conversion(Call& call, int sources, int targets, int count) {
  return {call.table(count * Conversion::words(sources, targets)), sources, targets};
}

u32 galois_element(Call& call, const RowShape& rows, bool allow_zero) {
  const u32 element = call.attribute("element", 2 * rows.degree - 1);
  call.require(element % 2 || (allow_zero && !element), "a Galois element must be odd");
  return element;
}

int parse_mod_up(Call& call, int index, const RowShape& rows, SwitchingKey& switching, int most) {
  const int key_limbs = call.operand_axis(index, 3, most), special = switching.special;
  const bool fits = special >= 1 && rows.limbs + special <= key_limbs;
  call.require(fits, "the key must have the ciphertext's primes and at least one special prime");
  if (!fits) return 0;
  switching.limbs = rows.limbs;
  switching.key = call.operand(
      {SwitchingKey::dnum(key_limbs - special, special), 2, key_limbs, rows.degree, 2});
  switching.mod_up = conversion(call, special, switching.working_limbs(), switching.dnum());
  return key_limbs;
}

int parse_switching(Call& call, int index, const RowShape& rows, SwitchingKey& switching) {
  const int key_limbs = parse_mod_up(call, index, rows, switching, kMaxLimbs);
  if (key_limbs) switching.mod_down = conversion(call, switching.special, rows.limbs);
  return key_limbs;
}

void parse_lifting(Call& call, const RowShape& rows, SwitchingKey& switching) {
  Lifting& lifting = switching.lifting;
  lifting.primes = call.attribute("lifted_primes", Lifting::kMaxPrimes);
  if (!lifting.primes) return;
  const int working = switching.working_limbs();
  const int group = lifting.group = call.attribute("lifted_group", kMaxLimbs);
  lifting.least_batch = call.attribute("lifted_batch", kMaxAxis);
  const bool fits = switching.special == 1 && rows.degree >= Lifting::kMinDegree &&
                    group * Lifting::kMaxGroups >= working;
  call.require(fits, "lifting needs one special prime, N >= 32 and at most 6 groups");
  if (!fits) return;
  const i64 words = working / group * Conversion::words(group, lifting.primes) +
                    (working % group ? Conversion::words(working % group, lifting.primes) : 0);
  lifting.lift = {call.table(words), group, lifting.primes};
  lifting.lower = conversion(call, lifting.primes, working);
}

void require_key_basis(Call& call, const Basis& basis, int key_limbs) {
  call.require(basis.count == key_limbs, "a key must have a row for each prime of the basis");
}

}  // namespace jax_he
