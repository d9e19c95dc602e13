// Randomness, encryption and key switching, for any scheme.
#include <unistd.h>

#include <cstring>
#ifdef __APPLE__
#include <sys/random.h>
#endif

#include "ffi/parse/common.h"

namespace jax_he {

void parse(Call& call, ChaCha& work) {
  work.out = static_cast<u32*>(call.first_result({kBlockWords, 1}));
  work.key = call.operand({kSeedWords, 1});
  work.position = call.operand({kPositionWords, 1});
}

void parse(Call& call, Entropy& work) {
  work.out = static_cast<u32*>(call.first_result({kSeedWords, 1}));
  call.require(getentropy(work.entropy, sizeof work.entropy) == 0,
               "the operating system gave no entropy");
}

void parse(Call& call, Sample& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.distribution = Distribution(call.attribute("distribution", i64(Distribution::kError)));
  call.require(u32(work.distribution) >= 1, "the distribution must be 1, 2 or 3");
  work.transformed = call.attribute("transformed", work.distribution != Distribution::kUniform);
  work.out = wide(call.first_result({rows.limbs, rows.degree, 2}));
  work.seed = call.operand({kSeedWords, 1});
  work.basis = chain_basis(call, rows, rows.limbs, work.transformed);
}

void parse(Call& call, EncryptZero& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  const int key_limbs = call.operand_axis(1, 3, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.out = wide(call.first_result({2, rows.limbs, rows.degree, 2}));
  work.seed = call.operand({kSeedWords, 1});
  work.key = call.operand({2, key_limbs, rows.degree, 2});
  call.require(key_limbs - rows.limbs <= kMaxLimbs, "there are more than 64 special primes");
  work.mod_down = conversion(call, key_limbs - rows.limbs, rows.limbs);
  work.basis = chain_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, key_limbs);
  work.scratch = call.scratch(EncryptZero::scratch_rows(key_limbs), rows.log_degree);
}

void parse(Call& call, EncryptKey& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  work.has_payload = call.attribute("has_payload", 1);
  work.out = wide(call.first_result({2, rows.limbs, rows.degree, 2}));
  work.mask_seed = static_cast<u32*>(call.next_result({kSeedWords, 1}));
  work.seed = call.operand({kSeedWords, 1});
  work.position = call.operand({kPositionWords, 1});
  work.secret = call.operand({rows.limbs, rows.degree, 2});
  if (work.has_payload) work.payload = call.operand({rows.limbs, rows.degree, 2});
  work.basis = chain_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, rows.limbs);
}

void parse(Call& call, Phase& work) {
  const RowShape rows = result_rows(call, kMaxChainLimbs);
  const int key_limbs = call.operand_axis(1, 3, kMaxChainLimbs);
  work.limbs = rows.limbs;
  work.size = call.operand_axis(0, 4, kMaxSize);
  call.require(work.size >= 2, "a ciphertext has at least two polynomials");
  work.out = wide(call.first_result({rows.limbs, rows.degree, 2}));
  work.in = call.operand({work.size, rows.limbs, rows.degree, 2});
  work.powers = call.operand({work.size - 1, key_limbs, rows.degree, 2});
  work.basis = chain_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, key_limbs);
  work.scratch = call.scratch(Phase::scratch_rows(rows.limbs), rows.log_degree);
}

void parse(Call& call, KeySwitch& work) {
  const RowShape rows = result_rows(call);
  work.element = galois_element(call, rows, /*allow_zero=*/true);
  const int special = work.switching.special = call.attribute("special", kMaxLimbs);
  work.out = wide(call.first_result({2, rows.limbs, rows.degree, 2}));
  work.in = call.operand({work.element ? 2 : 3, rows.limbs, rows.degree, 2});
  const int key_limbs = parse_switching(call, 1, rows, work.switching);
  if (!key_limbs) return;
  parse_lifting(call, rows, work.switching);
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/true);
  if (Lifting& lifting = work.switching.lifting; lifting.primes)
    lifting.basis = scheme_basis(call, rows, lifting.primes, /*twiddles=*/true, "auxiliary_");
  require_key_basis(call, work.basis, key_limbs);
  work.scratch = call.scratch(KeySwitch::scratch_rows(rows.limbs, special), rows.log_degree);
}

// Reads the keys, which end with operand `index`. `switching.key` is that one, which `parse_last`
// reads, and the others are found by their offsets from it.
template <class Hoisted, class ParseLast>
static int parse_keys(Call& call, int index, const RowShape& rows, Hoisted& work,
                      ParseLast parse_last) {
  const int count = work.count;
  const i64 dnum = call.operand_axis(index, 5, kMaxChainLimbs),
            primes = call.operand_axis(index, 3, kMaxChainLimbs);
  Operand others[HoistedSwitch::kMaxKeys];
  for (int k = 0; k < count - 1; ++k) others[k] = call.operand({dnum, 2, primes, rows.degree, 2});
  const int key_limbs = parse_last();
  if (!key_limbs) return 0;
  const Operand& last = work.switching.key;
  for (int k = 0; k < count - 1; ++k) {
    call.require(!std::memcmp(others[k].runs, last.runs, sizeof last.runs),
                 "all keys must have one batch shape");
    work.key_offsets[k] = std::intptr_t(others[k].data) - std::intptr_t(last.data);
  }
  work.elements = call.table(count);
  return key_limbs;
}

void parse(Call& call, HoistedSwitch& work) {
  const RowShape rows = result_rows(call);
  const int count = work.count = call.result_axis(5, HoistedSwitch::kMaxKeys);
  const int special = work.switching.special = call.attribute("special", kMaxLimbs);
  work.out = wide(call.first_result({count, 2, rows.limbs, rows.degree, 2}));
  work.in = call.operand({2, rows.limbs, rows.degree, 2});
  const int key_limbs = parse_keys(
      call, count, rows, work, [&] { return parse_switching(call, count, rows, work.switching); });
  if (!key_limbs) return;
  work.special_product = call.table(rows.limbs);
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, key_limbs);
  work.scratch =
      call.scratch(HoistedSwitch::scratch_rows(rows.limbs, special, count), rows.log_degree);
}

// Reads the attributes, given the primes of Q.
static Division division_of(Call& call, int limbs, int special) {
  const Division division{limbs, special, bool(call.attribute("rescale", 1)), {}, {}};
  call.require(division.kept() >= 1 && division.dropped() >= 1,
               "a division must drop a prime, and keep one");
  return division;
}

static void parse_tables(Call& call, Division& division) {
  if (division.special && division.rescale) division.last = conversion(call, division.special, 1);
  division.terms = conversion(call, division.dropped(), division.kept());
}

void parse(Call& call, NttModDown& work) {
  const RowShape rows = operand_rows(call, kMaxChainLimbs);
  const int special = call.attribute("special", kMaxLimbs);
  Division& division = work.division = division_of(call, rows.limbs - special, special);
  work.out = wide(call.first_result({division.kept(), rows.degree, 2}));
  work.in = call.operand({rows.limbs, rows.degree, 2});
  parse_tables(call, division);
  work.basis = chain_basis(call, rows, rows.limbs, /*twiddles=*/true);
  work.scratch = call.scratch(NttModDown::scratch_rows(division.dropped()), rows.log_degree);
}

template <class Operation>
static void parse_basis_and_scratch(Call& call, const RowShape& rows, int key_limbs,
                                    Operation& work) {
  work.special_product = call.table(rows.limbs);
  work.basis = chain_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, key_limbs);
  work.scratch =
      call.scratch(Operation::scratch_rows(rows.limbs, work.switching.special), rows.log_degree);
}

void parse(Call& call, NttSwitch& work) {
  const RowShape rows = operand_rows(call, kMaxChainLimbs);
  work.element = galois_element(call, rows, /*allow_zero=*/true);
  work.multiplies = call.attribute("multiplies", !work.element);
  const bool stacked = call.attribute("stacked", work.multiplies);  // one operand has both factors
  work.switching.special = call.attribute("special", kMaxLimbs);
  work.division = division_of(call, rows.limbs, work.switching.special);
  work.out = wide(call.first_result({2, work.division.kept(), rows.degree, 2}));
  if (stacked) {
    work.x = work.y = call.operand({2, 2, rows.limbs, rows.degree, 2});
    work.y.data = static_cast<const u64*>(work.x.data) + 2 * rows.limbs * rows.degree;
  } else {
    work.x = call.operand({work.element || work.multiplies ? 2 : 3, rows.limbs, rows.degree, 2});
    if (work.multiplies) work.y = call.operand({2, rows.limbs, rows.degree, 2});
  }
  const int key_limbs =
      parse_mod_up(call, 1 + work.multiplies - stacked, rows, work.switching, kMaxChainLimbs);
  if (!key_limbs) return;
  parse_tables(call, work.division);
  parse_basis_and_scratch(call, rows, key_limbs, work);
}

void parse(Call& call, HoistedProducts& work) {
  const RowShape rows = operand_rows(call, kMaxChainLimbs);
  const int count = work.count = call.result_axis(5, HoistedSwitch::kMaxKeys);
  const int special = work.switching.special = call.attribute("special", kMaxLimbs);
  work.out = wide(call.first_result({count, 2, rows.limbs + special, rows.degree, 2}));
  work.in = call.operand({2, rows.limbs, rows.degree, 2});
  const int key_limbs = parse_keys(call, count, rows, work, [&] {
    return parse_mod_up(call, count, rows, work.switching, kMaxChainLimbs);
  });
  if (key_limbs) parse_basis_and_scratch(call, rows, key_limbs, work);
}

void parse(Call& call, HoistedSums& work) {
  const RowShape rows = operand_rows(call, kMaxChainLimbs);
  work.identity = call.attribute("identity", 1);
  work.count = call.operand_axis(1, 4, HoistedSwitch::kMaxKeys + work.identity) - work.identity;
  call.require(work.count >= 1, "needs at least one key");
  work.sums = call.result_axis(5, 1 << 30);
  work.log_run = rows.log_degree - __builtin_ctzll(call.operand_axis(1, 2, rows.degree));
  work.switching.special = call.attribute("special", kMaxLimbs);
  const int working = rows.limbs + work.switching.special, index = 1 + work.count;
  work.out = wide(call.first_result({work.sums, 2, working, rows.degree, 2}));
  work.in = call.operand({2, rows.limbs, rows.degree, 2});
  work.weights = call.operand({work.sums, work.terms(), working, rows.degree >> work.log_run, 2});
  const int key_limbs = parse_keys(call, index, rows, work, [&] {
    return parse_mod_up(call, index, rows, work.switching, kMaxChainLimbs);
  });
  if (key_limbs) parse_basis_and_scratch(call, rows, key_limbs, work);
}

void parse(Call& call, AddRotated& work) {
  RowShape rows = operand_rows(call, kMaxChainLimbs);
  work.element = galois_element(call, rows, /*allow_zero=*/false);
  work.out = wide(call.first_result({2, rows.limbs, rows.degree, 2}));
  work.in = call.operand({2, 2, rows.limbs, rows.degree, 2});
  const int special = work.switching.special = call.attribute("special", kMaxLimbs);
  rows.limbs -= special;
  call.require(rows.limbs >= 1, "the pairs must have a prime that is not special");
  if (rows.limbs < 1) return;
  work.division = {rows.limbs, special, /*rescale=*/false, {}, {}};
  const int key_limbs = parse_mod_up(call, 1, rows, work.switching, kMaxChainLimbs);
  if (!key_limbs) return;
  parse_tables(call, work.division);
  parse_basis_and_scratch(call, rows, key_limbs, work);
}

}  // namespace jax_he
