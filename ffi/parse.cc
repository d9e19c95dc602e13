// Every call lists its operands, then its tables, then its bases; scratch is the last result.
#include "parse.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#ifdef __APPLE__
#include <sys/random.h>
#endif

namespace jax_he {
namespace {

constexpr i64 kMaxAxis = i64{1} << 40;
constexpr i64 kMaxWords = 1 << 24, kMaxBits = kMaxWords * Window::kWordBits;  // of a long integer

// The trailing axes [limbs, N, words] of a result or an operand.
struct Rows {
  int limbs, log_degree;
  i64 degree, words;
};

Rows make_rows(Call& call, i64 limbs, i64 degree, i64 words) {
  call.require(degree >= 2 && !(degree & (degree - 1)), "the degree must be a power of two");
  return {int(limbs), __builtin_ctzll(degree), degree, words};
}

Rows result_rows(Call& call) {
  return make_rows(call, call.result_axis(3, kMaxLimbs), call.result_axis(2, 1 << kMaxLogDegree),
                   call.result_axis(1, 2));
}

Basis ring_basis(Call& call, const Rows& rows, bool twiddles) {
  const Basis basis = call.basis(rows.log_degree, rows.limbs, twiddles);
  call.require(basis.narrow() == (rows.words == 1), "the word size must suit the arithmetic");
  return basis;
}

Basis scheme_basis(Call& call, const Rows& rows, int limbs, bool twiddles,
                   const std::string& prefix = "") {
  const Basis basis = call.basis(rows.log_degree, limbs, twiddles, prefix);
  call.require(!basis.narrow() && basis.bits <= 60, "needs 64-bit words and primes below 2^60");
  return basis;
}

Conversion conversion(Call& call, int sources, int targets, int count = 1) {
  return {call.table(count * Conversion::words(sources, targets)), sources, targets};
}

u32 galois_element(Call& call, const Rows& rows, bool allow_zero) {
  const u32 element = call.attribute("element", 2 * rows.degree - 1);
  call.require(element % 2 || (allow_zero && !element), "a Galois element must be odd");
  return element;
}

// Reads the key, which is operand `index`, and its two tables. Returns the key's prime count.
int parse_switching(Call& call, int index, const Rows& rows, SwitchingKey& switching) {
  const int key_limbs = call.operand_axis(index, 3, kMaxLimbs), special = switching.special;
  const bool fits = special >= 1 && rows.limbs + special <= key_limbs;
  call.require(fits, "the key must have the ciphertext's primes and at least one special prime");
  if (!fits) return 0;
  switching.limbs = rows.limbs;
  switching.key = call.operand(
      {SwitchingKey::dnum(key_limbs - special, special), 2, key_limbs, rows.degree, 2});
  switching.mod_up = conversion(call, special, switching.working_limbs(), switching.dnum());
  switching.mod_down = conversion(call, special, rows.limbs);
  return key_limbs;
}

// Reads the tables for lifting the key, if the call has them. The caller sets `lifting.basis`.
void parse_lifting(Call& call, const Rows& rows, SwitchingKey& switching) {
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

void parse_plain(Call& call, const Rows& rows, PlainWork& work) {
  work.log_degree = rows.log_degree;
  work.plain = {call.table(PlainTable::words(rows.limbs)), rows.limbs};
}

Rows operand_rows(Call& call) {
  return make_rows(call, call.operand_axis(0, 3, kMaxLimbs),
                   call.operand_axis(0, 2, 1 << kMaxLogDegree), 2);
}

u64* wide(void* data) { return static_cast<u64*>(data); }

Window parse_window(Call& call) {
  const Window window{call.attribute("start", kMaxBits), call.attribute("bits_kept", kMaxBits)};
  call.require(window.bits >= 1, "a window needs at least one bit");
  return window;
}

// For an operation that carries through `length` words.
u64* carry_scratch(Call& call, i64 length, i64 words) {
  call.require(call.batch() <= INT32_MAX / carry_tiles(length), "the batch has too many integers");
  return wide(call.next_result({words, 2}));
}

// Reads the weights and the basis.
void parse_convolution(Call& call, const Rows& rows, ConvolutionWork& work) {
  call.require(work.rows % 2, "a convolution needs an odd number of rows");
  work.weights = call.table(work.rows * work.rows * rows.limbs);
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/false);
  call.require(work.basis.count == rows.limbs && (rows.limbs == 3 || rows.limbs == 4) &&
                   work.basis.bits == ConvolutionWork::kPrimeBits,
               "a convolution needs three or four primes of 50 bits");
}

void parse_words(Call& call, const Rows& rows, WordsWork& work) {
  work.is_signed = call.attribute("signed", 1);
  work.basis = ring_basis(call, rows, /*twiddles=*/false);
  call.require(work.basis.count == rows.limbs, "there must be a row for each prime of the basis");
}

}  // namespace

void parse(Call& call, Twiddles& work) {
  const int log_degree = call.attribute("log_degree", kMaxLogDegree);
  call.require(log_degree >= 1, "the degree must be at least 2");
  const Basis& basis = work.basis = call.basis(log_degree, 0, /*twiddles=*/false);
  work.out = call.first_result(
      {basis.count, twiddle_entries(basis.degree()), twiddle_bytes(basis.arithmetic) / 4});
  call.require(call.batch() == 1, "twiddles have no batch");
}

void parse(Call& call, Transform& work) {
  const Rows rows = result_rows(call);
  work.limbs = rows.limbs;
  work.inverse = call.attribute("inverse", 1);
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.in = call.operand({rows.limbs, rows.degree, rows.words});
  call.require(work.in.elements == call.batch(), "the operand must not be broadcast");
  work.basis = ring_basis(call, rows, /*twiddles=*/true);
}

void parse(Call& call, Pointwise& work) {
  const Rows rows = result_rows(call);
  work.limbs = rows.limbs;
  work.scalar = call.operand_axis(1, 2, rows.degree) == 1;
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.a = call.operand({rows.limbs, rows.degree, rows.words});
  work.b = call.operand({rows.limbs, work.scalar ? 1 : rows.degree, rows.words});
  work.basis = ring_basis(call, rows, /*twiddles=*/false);
}

void parse(Call& call, Product& work) {
  const Rows rows = result_rows(call);
  work.limbs = rows.limbs;
  work.b_transformed = call.attribute("b_transformed", 1);
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.a = call.operand({rows.limbs, rows.degree, rows.words});
  work.b = call.operand({rows.limbs, rows.degree, rows.words});
  work.basis = ring_basis(call, rows, /*twiddles=*/true);
  work.scratch = call.scratch(Product::scratch_rows(rows.limbs), rows.log_degree);
}

void parse(Call& call, Automorphism& work) {
  const Rows rows = result_rows(call);
  work.limbs = rows.limbs;
  work.element = galois_element(call, rows, /*allow_zero=*/false);
  work.transformed = call.attribute("transformed", 1);
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.in = call.operand({rows.limbs, rows.degree, rows.words});
  work.basis = ring_basis(call, rows, /*twiddles=*/false);
}

void parse(Call& call, FromWords& work) {
  const Rows rows = result_rows(call);
  work.count = call.operand_axis(0, 2, kMaxAxis);
  work.out = call.first_result({rows.limbs, rows.degree, rows.words});
  work.in = call.operand({rows.degree, work.count, 1});
  parse_words(call, rows, work);
}

void parse(Call& call, ToWords& work) {
  Rows rows = operand_rows(call);
  rows.words = call.operand_axis(0, 1, 2);
  work.count = call.result_axis(2, 2 * rows.limbs);
  work.out = static_cast<u32*>(call.first_result({rows.degree, work.count, 1}));
  work.in = call.operand({rows.limbs, rows.degree, rows.words});
  work.inverses = reinterpret_cast<const Multiplier*>(call.table(2 * rows.limbs * rows.limbs));
  parse_words(call, rows, work);
}

void parse(Call& call, Dgt& work) {
  const Rows rows = result_rows(call);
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
  const Rows rows = result_rows(call);
  work.limbs = rows.limbs;
  work.distribution = Distribution(call.attribute("distribution", i64(Distribution::kError)));
  call.require(u32(work.distribution) >= 1, "the distribution must be 1, 2 or 3");
  work.transformed = call.attribute("transformed", work.distribution != Distribution::kUniform);
  work.out = wide(call.first_result({rows.limbs, rows.degree, 2}));
  work.seed = call.operand({kSeedWords, 1});
  work.basis = scheme_basis(call, rows, rows.limbs, work.transformed);
}

void parse(Call& call, Convert& work) {
  const Rows rows = result_rows(call);
  work.log_degree = rows.log_degree;
  work.has_own = call.attribute("has_own", 1);
  const Correction last = work.has_own ? Correction::kNone : Correction::kRounded;
  work.correction = Correction(call.attribute("correction", i64(last)));
  const i64 in_limbs = call.operand_axis(0, 3, kMaxLimbs);
  const int sources = in_limbs - (work.has_own ? rows.limbs : 0);
  call.require(sources >= 1, "a conversion needs a source prime");
  work.out = wide(call.first_result({rows.limbs, rows.degree, 2}));
  work.in = call.operand({in_limbs, rows.degree, 2});
  work.conversion = conversion(call, sources, rows.limbs);
}

void parse(Call& call, MatrixProduct& work) {
  const Rows rows = result_rows(call);
  work.limbs = rows.limbs;
  work.polys = call.result_axis(4, kMaxAxis), work.outputs = call.result_axis(5, kMaxAxis);
  work.inputs = call.operand_axis(1, 5, kMaxAxis);
  work.out = wide(call.first_result({work.outputs, work.polys, rows.limbs, rows.degree, 2}));
  work.weights = call.operand({work.outputs, work.inputs, rows.limbs, 2});
  work.in = call.operand({work.inputs, work.polys, rows.limbs, rows.degree, 2});
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/false);
}

void parse(Call& call, InnerProduct& work) {
  const Rows rows = result_rows(call);
  work.limbs = rows.limbs;
  work.terms = call.operand_axis(0, 5, 1 << 30);
  work.a_size = call.operand_axis(0, 4, kMaxSize);
  work.b_size = call.operand_axis(1, 4, work.a_size == 2 ? 2 : 1);
  work.out = wide(call.first_result({work.a_size + work.b_size - 1, rows.limbs, rows.degree, 2}));
  work.a = call.operand({work.terms, work.a_size, rows.limbs, rows.degree, 2});
  work.b = call.operand({work.terms, work.b_size, rows.limbs, rows.degree, 2});
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/false);
}

void parse(Call& call, EncryptZero& work) {
  const Rows rows = result_rows(call);
  const int key_limbs = call.operand_axis(1, 3, kMaxLimbs);
  work.limbs = rows.limbs;
  work.out = wide(call.first_result({2, rows.limbs, rows.degree, 2}));
  work.seed = call.operand({kSeedWords, 1});
  work.key = call.operand({2, key_limbs, rows.degree, 2});
  work.mod_down = conversion(call, key_limbs - rows.limbs, rows.limbs);
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, key_limbs);
  work.scratch = call.scratch(EncryptZero::scratch_rows(key_limbs), rows.log_degree);
}

void parse(Call& call, EncryptKey& work) {
  const Rows rows = result_rows(call);
  work.has_payload = call.attribute("has_payload", 1);
  work.out = wide(call.first_result({2, rows.limbs, rows.degree, 2}));
  work.mask_seed = static_cast<u32*>(call.next_result({kSeedWords, 1}));
  work.seed = call.operand({kSeedWords, 1});
  work.position = call.operand({kPositionWords, 1});
  work.secret = call.operand({rows.limbs, rows.degree, 2});
  if (work.has_payload) work.payload = call.operand({rows.limbs, rows.degree, 2});
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, rows.limbs);
}

void parse(Call& call, Phase& work) {
  const Rows rows = result_rows(call);
  const int key_limbs = call.operand_axis(1, 3, kMaxLimbs);
  work.limbs = rows.limbs;
  work.size = call.operand_axis(0, 4, kMaxSize);
  call.require(work.size >= 2, "a ciphertext has at least two polynomials");
  work.out = wide(call.first_result({rows.limbs, rows.degree, 2}));
  work.in = call.operand({work.size, rows.limbs, rows.degree, 2});
  work.powers = call.operand({work.size - 1, key_limbs, rows.degree, 2});
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, key_limbs);
  work.scratch = call.scratch(Phase::scratch_rows(rows.limbs), rows.log_degree);
}

void parse(Call& call, KeySwitch& work) {
  const Rows rows = result_rows(call);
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

// The operands are the pair, then the keys. `switching.key` is the last key, and the others are
// found by their offsets from it.
void parse(Call& call, HoistedSwitch& work) {
  const Rows rows = result_rows(call);
  const int count = work.count = call.result_axis(5, HoistedSwitch::kMaxKeys);
  const int special = work.switching.special = call.attribute("special", kMaxLimbs);
  work.out = wide(call.first_result({count, 2, rows.limbs, rows.degree, 2}));
  work.in = call.operand({2, rows.limbs, rows.degree, 2});
  const i64 dnum = call.operand_axis(count, 5, kMaxLimbs),
            primes = call.operand_axis(count, 3, kMaxLimbs);
  Operand others[HoistedSwitch::kMaxKeys];
  for (int k = 0; k < count - 1; ++k) others[k] = call.operand({dnum, 2, primes, rows.degree, 2});
  const int key_limbs = parse_switching(call, count, rows, work.switching);
  if (!key_limbs) return;
  const Operand& last = work.switching.key;
  for (int k = 0; k < count - 1; ++k) {
    call.require(!std::memcmp(others[k].runs, last.runs, sizeof last.runs),
                 "all keys must have one batch shape");
    work.key_offsets[k] = std::intptr_t(others[k].data) - std::intptr_t(last.data);
  }
  work.elements = call.table(count);
  work.special_product = call.table(rows.limbs);
  work.basis = scheme_basis(call, rows, rows.limbs, /*twiddles=*/true);
  require_key_basis(call, work.basis, key_limbs);
  work.scratch =
      call.scratch(HoistedSwitch::scratch_rows(rows.limbs, special, count), rows.log_degree);
}

void parse(Call& call, Multiply& work) {
  const Rows rows = result_rows(call);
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
  const Rows rows = result_rows(call);
  work.size = call.result_axis(4, kMaxSize);
  work.subtract = call.attribute("subtract", 1);
  work.scalar = call.operand_axis(1, 2, rows.degree) == 1;
  work.ciphertext = call.update({work.size, rows.limbs, rows.degree, 2});
  work.message = call.operand({work.scalar ? 1 : rows.degree, 2});
  parse_plain(call, rows, work);
}

void parse(Call& call, LiftMessage& work) {
  const Rows rows = result_rows(call);
  work.out = wide(call.first_result({rows.limbs, rows.degree, 2}));
  work.message = call.operand({rows.degree, 2});
  parse_plain(call, rows, work);
}

void parse(Call& call, Spoil& work) {
  const Rows rows = result_rows(call);
  work.size = call.result_axis(4, kMaxSize);
  work.ciphertext = call.update({work.size, rows.limbs, rows.degree, 2});
  work.valid = call.operand({1});
  parse_plain(call, rows, work);
}

void parse(Call& call, RoundPhase& work) {
  const Rows rows = operand_rows(call);
  work.message = wide(call.first_result({rows.degree, 2}));
  work.distance = static_cast<u32*>(call.next_result({rows.degree, 1}));
  work.phase = call.operand({rows.limbs, rows.degree, 2});
  parse_plain(call, rows, work);
}

void parse(Call& call, NoiseBits& work) {
  const Rows rows = operand_rows(call);
  work.out = static_cast<u32*>(call.first_result({rows.degree, 1}));
  work.phase = call.operand({rows.limbs, rows.degree, 2});
  parse_plain(call, rows, work);
}

void parse(Call& call, AddIntegers& work) {
  work.kind = AddIntegers::Kind(call.attribute("kind", AddIntegers::kFold));
  work.window = parse_window(call);
  work.a_words = call.operand_axis(0, 2, kMaxWords);
  work.b_words = call.operand_axis(1, 2, kMaxWords);
  work.length = work.window.reach();
  if (work.kind == AddIntegers::kFold)
    work.length = std::max({work.length, work.a_words, work.b_words});
  work.out = wide(call.first_result({work.window.words(), 2}));
  work.a = call.operand({work.a_words, 2});
  work.b = call.operand({work.b_words, 2});
  work.scratch = carry_scratch(call, work.length, AddIntegers::scratch_words(work.length));
}

void parse(Call& call, Spread& work) {
  const Rows rows = result_rows(call);
  work.rows = call.result_axis(4, Spread::kMaxRows);
  work.words = call.operand_axis(0, 2, work.rows * rows.degree);
  work.out = wide(call.first_result({work.rows, rows.limbs, rows.degree, 2}));
  work.in = call.operand({work.words, 2});
  parse_convolution(call, rows, work);
}

void parse(Call& call, Collect& work) {
  const Rows rows = operand_rows(call);
  work.rows = call.operand_axis(0, 4, Collect::kMaxRows);
  work.first = call.attribute("first", kMaxWords);
  work.window = parse_window(call);
  work.out = wide(call.first_result({work.window.words(), 2}));
  work.in = call.operand({work.rows, rows.limbs, rows.degree, 2});
  work.cofactors = call.table(Collect::kCofactorWords * (rows.limbs + 1));
  parse_convolution(call, rows, work);
  const i64 length = work.window.reach();
  work.scratch = carry_scratch(call, length, Collect::scratch_words(length));
}

}  // namespace jax_he
