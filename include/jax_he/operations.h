// The native operations, as plain descriptions of validated work. The handlers in ffi/ fill them
// in; cpu/ and cuda/ each run them. The reference in jax_he/_ops/ defines every result.
//
// A row is the N residues of one polynomial modulo one prime, each in [0, q). Shapes below are
// those of one batch element. Results are dense over the batch, and never overlap an operand
// unless that is said. Residues are u32 under Arithmetic::kNarrow and u64 otherwise.
//
// An operation that needs scratch memory says how much for one batch element, in a static function
// `scratch_rows` or `scratch_words`. ffi/module.cc finds that function and exports it to Python.
#pragma once

#include "jax_he/conversion.h"
#include "jax_he/modular.h"
#include "jax_he/plaintext.h"
#include "jax_he/sampling.h"
#include "jax_he/tags.h"
#include "jax_he/work.h"

namespace jax_he {

// Raised whenever an operation, a table or a stream changes meaning. It is part of target names.
constexpr int kInterfaceVersion = 2;

constexpr int kMaxSize = 16;  // polynomials in a ciphertext

// ---- Rings: any arithmetic, primes below 2^62 ----

struct Twiddles : Work {
  Basis basis;
  void* out;
};

struct Transform : Work {
  Basis basis;
  int limbs;
  bool inverse;
  Operand in;  // [limbs, N], dense; may be `out`
  void* out;
};

struct Pointwise : Work {
  Basis basis;
  int limbs;
  bool scalar;   // b is [limbs, 1]
  Operand a, b;  // [limbs, N]
  void* out;
};

// The negacyclic product, in coefficient form.
struct Product : Work {
  Basis basis;
  int limbs;
  bool b_transformed;
  Operand a, b;  // [limbs, N]
  void* out;
  Scratch scratch;

  static i64 scratch_rows(int limbs) { return limbs; }
};

// X -> X^element, for an odd element below 2N.
struct Automorphism : Work {
  Basis basis;
  int limbs;
  u32 element;
  bool transformed;
  Operand in;  // [limbs, N]
  void* out;

  // In NTT form, output i is input `source(i)`. An aligned block of outputs, of any power of two,
  // comes from one aligned block of inputs.
  JAX_HE_INLINE static u32 source(u32 i, u32 element, int log_degree) {
    return reverse_bits((2 * reverse_bits(i, log_degree) + 1) * element >> 1, log_degree);
  }
  // element^-1 modulo 2^24, by Newton's iteration. An odd number is its own inverse modulo 2^3, and
  // each step doubles the bits that are right.
  JAX_HE_INLINE static u32 inverse(u32 element) {
    u32 x = element;
    for (int step = 0; step < 3; ++step) x *= 2 - element * x;
    return x;
  }
};

// Between residues modulo every prime of the basis and integers of `count` 32-bit words, lowest
// first. Signed ones are in two's complement, and centred.
struct WordsWork : Work {
  Basis basis;
  i64 count;
  bool is_signed;
};

struct FromWords : WordsWork {
  Operand in;  // u32 [N, count]
  void* out;   // [limbs, N]
};

struct ToWords : WordsWork {
  const Multiplier* inverses;  // [limbs, limbs]: at (j, i), the inverse of prime i modulo prime j
  Operand in;                  // [limbs, N]
  u32* out;                    // [N, count]
};

// ---- The discrete Galois transform: rows of N / 2 real parts, then as many imaginary ones ----

// The table of one prime holds:
// - q, q^-1 mod 2^64, and for each Kind the factor that its last step multiplies by;
// - for the forward transform, three lists of W = 2^log_width() Gaussian integers: the twiddles of
//   nodes 0 to W - 1, those of nodes 0, W, 2W, ..., and the ratios of node kW + j's to node kW's;
// - the same three lists for the inverse transform.
// gaussian.h says what a node is.
struct Dgt : Work {
  enum Kind { kForward, kInverse, kPointwise, kProduct };
  static constexpr int kFirstFactor = 2, kHeaderWords = kFirstFactor + 4;
  static constexpr int kLists = 3, kGaussianWords = 2;

  Kind kind;
  int limbs, levels;  // N / 2 is 2^levels
  bool narrow;        // 32-bit words, for primes below 2^31
  const u64* table;   // [limbs, table_words()]
  Operand a, b;       // [limbs, N]; a transform's one operand is both
  void* out;
  void* scratch;  // as large as the result, for kForward and kProduct

  JAX_HE_INLINE int log_width() const { return (levels + 1) / 2; }
  JAX_HE_INLINE int table_words() const {
    return kHeaderWords + (2 * kLists * kGaussianWords << log_width());
  }

  // Of 64 bits, where `words` counts the 32-bit words of a residue.
  static i64 scratch_words(int kind, int limbs, i64 degree, int words) {
    return kind == kForward || kind == kProduct ? limbs * degree * words / 2 : 0;
  }
};

// ---- Randomness ----

struct ChaCha : Work {
  Operand key, position;  // u32 [8], u32 [4]
  u32* out;               // [16]
};

struct Entropy : Work {
  u32 entropy[kSeedWords];  // fresh from the operating system
  u32* out;                 // [8], by `expand_entropy`
};

// Row j of a uniform sample reads the nonce (kUniform, j, 0). All rows of a small sample hold the
// one polynomial from the nonce (distribution, 0, 0).
struct Sample : Work {
  Basis basis;
  int limbs;
  Distribution distribution;
  bool transformed;  // only for a small sample
  Operand seed;      // u32 [8]
  u64* out;          // [limbs, N]
};

// ---- RNS and RLWE: 64-bit words, primes below 2^60 ----

// Applies a conversion (see conversion.h). It may have a correction or own residues, but not both.
struct Convert : Work {
  int log_degree;
  Conversion conversion;
  Correction correction;
  bool has_own;
  Operand in;  // [sources, N], or with own residues first, [targets + sources, N]
  u64* out;    // [targets, N]
};

// out[m] = sum_k weights[m, k] * in[k]
struct MatrixProduct : Work {
  Basis basis;
  int limbs;
  i64 outputs, inputs, polys;
  Operand weights;  // [outputs, inputs, limbs], residues
  Operand in;       // [inputs, polys, limbs, N]
  u64* out;         // [outputs, polys, limbs, N]
};

// out[j] = sum_k sum_(r + s = j) a[k, r] * b[k, s], residue by residue. Either b has one
// polynomial, or both have two.
struct InnerProduct : Work {
  Basis basis;
  int limbs, terms, a_size, b_size;
  int log_run;   // each residue of b stands for 2^log_run equal ones; only for sizes 2 and 1
  Operand a, b;  // [terms, size, limbs, N or N >> log_run]
  u64* out;      // [a_size + b_size - 1, limbs, N]
};

// out[p] = (p == 0) * weights[0] + weights[1] * x[p] + weights[2] * y[p], for N of at least 4.
struct Affine : Work {
  static constexpr int kMaxTerms = 2;

  Basis basis;
  int limbs, terms;
  Operand weights;        // [1 + terms, limbs, 2]: a residue for each half of a row
  Operand in[kMaxTerms];  // x and any y: [2, limbs, N]
  u64* out;               // [2, limbs, N]
};

// u * key + (e0, e1), divided by the special primes if there are any. u reads the nonce
// (kTernary, 0, 0) and e_i the nonce (kError, i, 0).
struct EncryptZero : Work {
  Basis basis;
  int limbs;            // the primes of the basis that are not special
  Conversion mod_down;  // special primes -> the others, with own residues
  Operand seed;         // u32 [8]
  Operand key;          // [2, basis.count, N], transformed
  u64* out;             // [2, limbs, N]
  Scratch scratch;

  static i64 scratch_rows(int key_limbs) { return 3 * key_limbs + 3; }
};

// (payload - (a * secret + e), a), transformed, under every prime of the basis. e is the seed's
// error sample. a is the uniform sample of another seed: the start of this one's block at
// `position`.
struct EncryptKey : Work {
  Basis basis;
  bool has_payload;
  Operand seed, position;   // u32 [8], u32 [4]
  Operand secret, payload;  // [basis.count, N], transformed
  u64* out;                 // [2, basis.count, N]
  u32* mask_seed;           // [8]
};

// c_0 + sum_i c_i * s^i
struct Phase : Work {
  Basis basis;
  int limbs, size;
  Operand in;      // [size, limbs, N]
  Operand powers;  // [size - 1, basis.count, N], transformed
  u64* out;        // [limbs, N]
  Scratch scratch;

  static i64 scratch_rows(int limbs) { return limbs; }
};

// A faster key product for large batches and one special prime, which only the CUDA kernels have.
// The working primes are split into groups of `group`. The key is lifted from each group to a few
// auxiliary primes, modulo which the products are taken. jax_he/_ops/lifting.py has the method.
struct Lifting {
  static constexpr int kMaxPrimes = 8, kMaxGroups = 6, kMinDegree = 32;

  Basis basis;
  int primes, group;  // with 0 auxiliary primes, the key must not be lifted
  i64 least_batch;    // the smallest batch that repays lifting the key
  // lift[g]: group g -> auxiliary, Correction::kMontgomery. The last may have fewer sources.
  Conversion lift;
  // Auxiliary -> working primes, Correction::kRounded, from terms that `lift` has scaled. It
  // includes ModDown: the result for the special prime is the own residue of every other target.
  Conversion lower;

  JAX_HE_INLINE int groups() const { return (lower.targets + group - 1) / group; }
  JAX_HE_INLINE int sums() const { return 2 * groups(); }
};

// Hybrid key switching of a polynomial with `limbs` rows; jax_he/_ops/key_switching.py defines it.
// 1. ModUp: gadget digit d is the `special` rows from d * special on, or as many as are left. Each
//    of the dnum digits is extended to the working primes: the first `limbs` primes of the basis,
//    whose product is Q, and its last `special` primes, whose product is P.
// 2. Key product: for each of the key's two polynomials, sum_d digit_d * key_d modulo QP.
// 3. ModDown: divide both sums by P, with rounding.
struct SwitchingKey {
  int limbs, special;
  Operand key;          // [dnum at the top level, 2, basis.count, N], transformed
  Conversion mod_up;    // mod_up[d]: digit d -> all working primes
  Conversion mod_down;  // special primes -> the others, with own residues
  Lifting lifting;

  JAX_HE_INLINE static int dnum(int limbs, int special) { return (limbs + special - 1) / special; }
  JAX_HE_INLINE int dnum() const { return dnum(limbs, special); }
  JAX_HE_INLINE int working_limbs() const { return limbs + special; }
};

// With element 0, relinearizes [3, limbs, N]. Otherwise applies that automorphism to
// [2, limbs, N] and switches the second polynomial.
struct KeySwitch : Work {
  Basis basis;
  SwitchingKey switching;
  u32 element;
  Operand in;
  u64* out;  // [2, limbs, N]
  Scratch scratch;

  static i64 scratch_rows(int limbs, int special) {
    return (SwitchingKey::dnum(limbs, special) + 2) * (limbs + special) + 2 * limbs;
  }
};

// Applies several automorphisms to one pair, as KeySwitch does, but runs ModUp and transforms the
// digits only once. Each Galois element then permutes them before its key product.
struct HoistedSwitch : Work {
  static constexpr int kMaxKeys = 32;

  Basis basis;
  SwitchingKey switching;
  int count;
  i64 key_offsets[kMaxKeys];   // in bytes from `switching.key`; all keys have its batch shape
  const u64* elements;         // [count], odd and below 2N
  const u64* special_product;  // [limbs], the residues of the special primes' product
  Operand in;                  // [2, limbs, N]
  u64* out;                    // [count, 2, limbs, N]
  Scratch scratch;

  static i64 scratch_rows(int limbs, int special, int count) {
    return (SwitchingKey::dnum(limbs, special) + 1 + 2 * count) * (limbs + special);
  }
};

// ---- RLWE in NTT form, which operands and results keep. jax_he/_ops/ntt_switch.py ----

// ModDown of rows for the first `limbs` primes of a basis and for its last `special` ones: by the
// special primes, and then, to rescale, by the last of the others. A quotient is x / divisor plus a
// term that depends only on the dropped rows, so only those go back to coefficients.
struct Division {
  int limbs, special;
  bool rescale;
  // Special primes -> the last prime, with own residues. Only if both are dropped.
  Conversion last;
  // Dropped primes -> kept ones. Each target's `own` is 1 / divisor.
  Conversion terms;

  JAX_HE_INLINE int kept() const { return limbs - rescale; }
  JAX_HE_INLINE int dropped() const { return special + rescale; }
};

struct NttModDown : Work {
  Basis basis;
  Division division;
  Operand in;  // [limbs + special, N]
  u64* out;    // [division.kept(), N]
  Scratch scratch;

  static i64 scratch_rows(int dropped) { return dropped; }
};

// What the key switches in NTT form are given. They use neither `switching.mod_down` nor lifting.
// Polynomials that are not switched join the key product times P, so that ModDown restores them.
struct NttKeyWork : Work {
  Basis basis;
  SwitchingKey switching;
  const u64* special_product;  // [limbs], the residues of P
  u64* out;
  Scratch scratch;
};

// Relinearizes the product of the pairs x and y, or else does to x what KeySwitch does. `out` is
// [2, division.kept(), N].
struct NttSwitch : NttKeyWork {
  Division division;
  u32 element;
  bool multiplies;
  Operand x, y;

  static i64 scratch_rows(int limbs, int special) {
    return (SwitchingKey::dnum(limbs, special) + 2) * (limbs + special) + 4 * limbs;
  }
};

// HoistedSwitch without its ModDown: `out` is [count, 2, limbs + special, N].
struct HoistedProducts : NttKeyWork {
  int count;
  i64 key_offsets[HoistedSwitch::kMaxKeys];
  const u64* elements;
  Operand in;  // [2, limbs, N]

  static i64 scratch_rows(int limbs, int special) {
    return SwitchingKey::dnum(limbs, special) * (limbs + special) + limbs;
  }
};

// out[s] = sum_k weights[s, k] * product_k, for the products that HoistedProducts gives. `out` is
// [sums, 2, limbs + special, N].
struct HoistedSums : HoistedProducts {
  bool identity;  // whether P times the pair itself, which needs no key, comes before those
  int sums;
  int log_run;      // each weight stands for 2^log_run equal ones
  Operand weights;  // [sums, terms(), limbs + special, N >> log_run]

  JAX_HE_INLINE int terms() const { return count + identity; }
};

// The first of two pairs modulo QP, plus the second under an automorphism. Only the polynomial that
// is switched goes through ModDown. `out` is [2, limbs + special, N].
struct AddRotated : NttKeyWork {
  Division division;
  u32 element;
  Operand in;  // [2, 2, limbs + special, N]

  static i64 scratch_rows(int limbs, int special) {
    return (SwitchingKey::dnum(limbs, special) + 1) * (limbs + special) + 2 * limbs;
  }
};

// ---- Tags: 32-bit words, but for a Norm's input. Constants are a table [tags::kConstants] ----

struct UpdateTag : Work {
  tags::Step step;
  Operand tag;    // [tags::kWords], or for kFresh the pair, which is not read
  Operand other;  // [tags::other_words(step)]
  Operand key;    // [1], if tags::takes_key(step)
  const u64* constants;
  u32* out;  // [tags::kWords]
};

struct SumTags : Work {
  i64 terms;
  Operand tag, norm;  // [terms, tags::kWords], [terms, tags::kNormWords]
  u32* out;           // [tags::kWords]
};

struct Norm : Work {
  int log_degree;
  Operand in;  // u64 [N], below the first constant
  const u64* constants;
  u32* out;  // [tags::kNormWords]
};

struct Judge : Work {
  int log_degree;
  Operand distance, tag, key;  // [N], [tags::kWords], [1]
  const u64* constants;
  u32* out;  // [1]
};

// ---- BFV ----

// BEHZ multiplication, relinearized when `switching.special` is not 0 (both sizes are then 2).
struct Multiply : Work {
  Basis basis, auxiliary;
  int limbs, auxiliary_limbs, x_size, y_size;
  // The base B is the auxiliary primes, perhaps followed by a modulus made from t, which needs no
  // transforms and has no own residue. jax_he/bfv/_ops/auxiliary.py calls it the free modulus.
  Conversion extend;   // Q -> auxiliary, Correction::kMontgomery
  Conversion divide;   // Q -> B, own residues; gives the y of `restore`, already scaled
  Conversion restore;  // B -> Q, Correction::kRounded; its scales are 1 and offsets 0
  SwitchingKey switching;
  Operand x, y;  // [size, limbs, N]
  u64* out;      // [2 or x_size + y_size - 1, limbs, N]
  Scratch scratch;

  static i64 scratch_rows(int limbs, int auxiliary_limbs, int sizes, int special) {
    const i64 tensor = i64(2 * sizes - 1) * (limbs + auxiliary_limbs);
    if (!special) return tensor;
    const i64 switching = KeySwitch::scratch_rows(limbs, special);
    return 3 * limbs + (tensor > switching ? tensor : switching);
  }
};

struct PlainWork : Work {
  int log_degree;
  PlainTable plain;
};

// Adds or subtracts the scaled message in the first polynomial.
struct AddMessage : PlainWork {
  int size;
  bool subtract;
  bool scalar;        // the message is [1], a constant polynomial
  Operand message;    // [N], in [0, t)
  Update ciphertext;  // [size, limbs, N]
};

struct LiftMessage : PlainWork {
  Operand message;  // [N], in [0, t)
  u64* out;         // [limbs, N]
};

struct RoundPhase : PlainWork {
  Operand phase;  // [limbs, N]
  u64* message;   // [N]
  u32* distance;  // [N]
};

struct NoiseBits : PlainWork {
  Operand phase;  // [limbs, N]
  u32* out;       // [N]
};

// ---- Long integers: 64-bit words, lowest first, and zeros beyond an operand's last ----

// The part of a number that is kept: floor(x / 2^start) modulo 2^bits.
struct Window {
  static constexpr int kLogWordBits = 6, kWordBits = 1 << kLogWordBits;

  i64 start, bits;

  JAX_HE_INLINE i64 words() const { return (bits + kWordBits - 1) >> kLogWordBits; }
  // How many words of the number it depends on.
  JAX_HE_INLINE i64 reach() const { return (start + bits + kWordBits - 1) >> kLogWordBits; }
};

// The GPU resolves carries within tiles of this many words, and keeps one word of scratch for each
// tile, which says whether a carry leaves it.
constexpr int kCarryTile = 252;

JAX_HE_INLINE i64 carry_tiles(i64 words) { return (words - 1) / kCarryTile + 1; }

// A window of a + b, or of a - b in two's complement. kFold subtracts only if a is at least b.
struct AddIntegers : Work {
  enum Kind { kAdd, kSubtract, kFold };

  Kind kind;
  Window window;
  i64 a_words, b_words;
  i64 length;  // how many words decide the result: the window's reach, or for kFold all
  Operand a, b;
  u64* out;      // [window.words()]
  u64* scratch;  // [scratch_words(length)], for every element

  static i64 scratch_words(i64 length) { return carry_tiles(length); }
};

// A convolution of rows * N words modulo three or four primes just below 2^50, with an odd number
// of rows. jax_he/_ops/convolution.py says where each word goes.
struct ConvolutionWork : Work {
  static constexpr int kMaxRows = 9, kPrimeBits = 50;

  Basis basis;
  int rows;
  const u64* weights;  // [rows, rows, primes]: the transform across rows, times 2^64
};

// Reduces each word modulo each prime, and transforms across the rows.
struct Spread : ConvolutionWork {
  i64 words;  // at most rows * N
  Operand in;
  u64* out;  // [rows, primes, N]
};

// Undoes Spread for coefficients c_i below 2^191 and below 0.99 of the primes' product Q, and takes
// a window of sum_i c_(first + i) * 2^(64 * i).
struct Collect : ConvolutionWork {
  static constexpr int kCofactorWords = 3;

  i64 first;
  Window window;
  const u64* cofactors;  // [primes + 1, kCofactorWords]: each Q / q, then -Q modulo 2^192
  Operand in;            // [rows, primes, N]
  u64* out;              // [window.words()]
  u64* scratch;          // [scratch_words(window.reach())], for every element

  static i64 scratch_words(i64 length) { return 2 * length + carry_tiles(length); }
};

// ---- Packing: residues as a stream of bits. jax_he/_ops/packing.py describes its layout ----

struct PackingWork : Work {
  static constexpr int kColumns = 3, kMaxResidues = 1 << 24;

  int words;       // of 32 bits, in one residue
  u32 residues;    // how many there is room for; the stream has `words` times as many words
  Operand in;      // u32 [residues * words]
  Operand layout;  // [1 + kMaxChainLimbs, kColumns]
  u32* out;        // [residues * words]
  u32* fault;      // [1]: 1 if a residue is above its row's largest, and otherwise 0
};

struct Pack : PackingWork {};
struct Unpack : PackingWork {};

// Every operation with the name of its target. This list declares its `parse` and both of its
// `run` functions, and registers its handlers.
#define JAX_HE_OPERATIONS(X)           \
  X(Twiddles, twiddles)                \
  X(Transform, transform)              \
  X(Pointwise, pointwise)              \
  X(Product, product)                  \
  X(Automorphism, automorphism)        \
  X(FromWords, from_words)             \
  X(ToWords, to_words)                 \
  X(Dgt, dgt)                          \
  X(ChaCha, chacha)                    \
  X(Entropy, entropy)                  \
  X(Sample, sample)                    \
  X(Convert, convert)                  \
  X(MatrixProduct, matrix_product)     \
  X(InnerProduct, inner_product)       \
  X(Affine, affine)                    \
  X(EncryptZero, encrypt_zero)         \
  X(EncryptKey, encrypt_key)           \
  X(Phase, phase)                      \
  X(KeySwitch, key_switch)             \
  X(HoistedSwitch, hoisted_switch)     \
  X(NttModDown, ntt_mod_down)          \
  X(NttSwitch, ntt_switch)             \
  X(HoistedProducts, hoisted_products) \
  X(HoistedSums, hoisted_sums)         \
  X(AddRotated, add_rotated)           \
  X(UpdateTag, update_tag)             \
  X(SumTags, sum_tags)                 \
  X(Norm, norm)                        \
  X(Judge, judge)                      \
  X(Multiply, multiply)                \
  X(AddMessage, add_message)           \
  X(LiftMessage, lift_message)         \
  X(RoundPhase, round_phase)           \
  X(NoiseBits, noise_bits)             \
  X(AddIntegers, add_integers)         \
  X(Pack, pack)                        \
  X(Unpack, unpack)                    \
  X(Spread, spread)                    \
  X(Collect, collect)

}  // namespace jax_he
