// The work that the kernels of this layer do, and the entry points that each arithmetic compiles.
#pragma once

#include "cuda/jobs.h"

namespace jax_he::cuda {

// The product of two ciphertexts as polynomials in the secret key. For two pairs it is
// (x0 * y0, x0 * y1 + x1 * y0, x1 * y1).
struct TensorJob {
  Primes primes;
  i64 elements;
  Rows x, y;  // no y: the square of x
  Rows out;
};

using TensorJobs = Jobs<TensorJob>;

// ModUp, key product and ModDown, as key_switch.cu explains them. For c = 0 and 1,
//   out_c = round((noise_c + sum_d digit_d * key_dc) / P) + addend_c,
// where P is the product of the special primes.
struct KeyJob {
  Primes primes;  // the ciphertext's, which are the leading ones, and then the special ones
  i64 elements;
  Rows digits;  // the dnum gadget digits, as for a TransformJob
  u32 digit_offset;
  Rows key;    // polynomial 2d + c, with a row for each prime of the basis
  Rows noise;  // optional; one signed byte for each coefficient
  Conversion mod_down;
  Rows addend;  // optional; has one or both polynomials
  Rows out;
};

// The key product alone, with one key or several: sums_(2k + c) = sum_d digit_d * key_kdc. All are
// in NTT form.
struct KeySumJob {
  Primes primes;
  i64 elements;
  Rows digits;  // after ModUp
  Rows key;     // as for a KeyJob
  Rows sums;
  // Optional: one or two polynomials. P times each joins its sum, so that ModDown leaves it added
  // to the result.
  Rows addend;
  const u64* special_product;  // P modulo each leading prime

  // The rest is for hoisting. Key k reads the digits and the addend through its automorphism.
  const u64* galois;                         // each key's Galois element
  i64 key_offsets[HoistedSwitch::kMaxKeys];  // in bytes from `key`
};

// Weighted sums of the key products of a KeySumJob with `galois`, whose `sums` they take the place
// of. Its addend is the whole pair: the first polynomial joins every product, and both make the
// identity's.
struct HoistedSumJob {
  KeySumJob products;
  int keys;
  bool identity;
  Rows weights;  // polynomial s * (keys + identity) + k weighs term k of sum s
  int log_run;
};

// What a key switch in NTT form starts from: the product of the pairs x and y, or if there is no y,
// the one to three polynomials of x under an automorphism. The last polynomial is the one switched.
struct SwitchInput {
  Rows x, y;
  u32 element;  // 1 for none, as a product must have
};

// The key product of one key together with its digits' transforms, for NTT form. The fields are
// those of a KeySumJob, but for `digits` and `input`.
struct DigitProductJob {
  Primes primes;
  i64 elements;
  Rows digits;  // after ModUp but in coefficient form, or as for a TransformJob
  // Its last polynomial is each digit modulo its own primes, and the others are the addend.
  SwitchInput input;
  Rows key;
  const u64* special_product;
  Rows sums;
};

// The terms of a Division for `count` kept primes from number `first` on. Only with one dropped
// prime may those be fewer than all.
struct TermsJob {
  Division division;
  int log_degree;
  i64 items;
  int first, count;
  Rows dropped;  // in coefficient form; may be overwritten
  Rows out;
};

// The fused kernels, compiled for each arithmetic in instances/. Those that return a bool return
// false, having launched nothing, if they do not suit the size or device. All but `tensor` are for
// one special prime, and their `remainders` is scratch with a row for each polynomial of the
// result.
template <class A>
struct RlweKernels {
  // tensor_kernel.cuh
  static bool tensor(const Launcher& launcher, const TensorJobs& jobs);
  // key_kernel.cuh: the whole job. Call it only if it suits.
  static bool suits_key_product(const Launcher& launcher, const Basis& basis, i64 elements);
  static void key_product(const Launcher& launcher, const KeyJob& job, const Rows& remainders);
  // mod_down_kernel.cuh: ModDown alone. The job's `digits` hold the sums of a key product.
  static bool mod_down(const Launcher& launcher, const KeyJob& job, const Rows& remainders);
};

struct Float50;
struct Wide60;

// Calls `run(kernels)` with those for a basis of 64-bit words and primes below 2^60.
template <class Run>
auto with_rlwe_kernels(const Basis& basis, Run run) {
  return basis.arithmetic == Arithmetic::kFloat ? run(RlweKernels<Float50>{})
                                                : run(RlweKernels<Wide60>{});
}

}  // namespace jax_he::cuda
