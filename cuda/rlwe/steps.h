// The steps on ciphertexts that a scheme's operations are composed of.
#pragma once

#include <functional>

#include "cuda/ring/steps.h"
#include "cuda/rlwe/jobs.h"
#include "cuda/rns/steps.h"

namespace jax_he::cuda {

// tensor.cu
// `transformed` is the same jobs, but with scratch for the factors' transforms as its x and y.
void tensor(const Launcher& launcher, const TensorJobs& jobs, const TensorJobs& transformed);

// The products alone, of factors in NTT form.
void tensor_of_transforms(const Launcher& launcher, const TensorJobs& jobs);

// Calls `step(polys, rows)` for the factor x, and for y if there is one. `rows(job)` gives that
// factor of a job. If x and y can be addressed as one list, a single call covers both.
template <class Step>
void for_factors(const TensorJobs& jobs, Step step) {
  const TensorJob& job = jobs.first;
  const auto both = [](const TensorJob& of) {
    return of.y ? concatenate(of.x, of.y, of.elements) : Rows{};
  };
  if (both(job) && (!jobs.second.x || both(jobs.second))) return step(2 * job.x.polys, both);
  step(job.x.polys, std::mem_fn(&TensorJob::x));
  if (job.y) step(job.y.polys, std::mem_fn(&TensorJob::y));
}

// key_switch.cu
Primes working_primes(const Basis& basis, const SwitchingKey& switching);
// The first half of ModUp, for digits of several primes: extends those of `poly` into `raised`,
// perhaps without their own primes. Digits of one prime need no such step, since the transform
// reduces them as it loads them.
void extend_digits(const Launcher& launcher, const Basis& basis, const SwitchingKey& switching,
                   i64 elements, const Rows& poly, const Rows& raised, bool skips_own = false);
void sum_key_products(const Launcher& launcher, const KeySumJob& job);
// Whether the fused kernel suits a batch, with so many special primes.
bool fuses_key_product(const Launcher& launcher, const Basis& basis, int special, i64 elements);
// Does a job whose gadget digits are single rows. `fused` comes from `fuses_key_product`.
void key_product(const Launcher& launcher, const KeyJob& job, bool fused, Arena arena);
// Switches the last polynomial of `in`, and adds the others to the result. `first` is the place of
// these elements in the batch, which picks their keys.
void switch_key(const Launcher& launcher, const Basis& basis, const SwitchingKey& switching,
                i64 first, i64 elements, const Rows& in, const Rows& out, bool fused, Arena arena);

// instances/switched_inverse.cu
// The input's last polynomial, in coefficient form.
void switched_coefficients(const Launcher& launcher, const Primes& primes, i64 elements,
                           const SwitchInput& input, const Rows& out);

// instances/digit_products.cu. Call the second only if the first says that it suits.
bool suits_digit_products(const Launcher& launcher, const Primes& primes, i64 elements);
void digit_products(const Launcher& launcher, const DigitProductJob& job);

// hoisted_sums.cu
void hoisted_sums(const Launcher& launcher, const HoistedSumJob& job);

// division_terms.cu
void division_terms(const Launcher& launcher, const TermsJob& job);

// instances/ntt_mod_down.cu
// Divides `items` polynomials. `dropped` is scratch for the rows that go, and may be those of `in`.
void divide(const Launcher& launcher, const Basis& basis, const Division& division, i64 items,
            const Rows& in, const Rows& dropped, const Rows& out);

// lifted_switch.cu
// Lifts the key into the start of `scratch`, and shrinks `scratch` to the rest. That has room for
// at least two elements, at `other_rows + lifted_rows(switching)` each. Returns no rows, and does
// nothing, if lifting would not pay or not fit.
Rows lift_key(const Launcher& launcher, const Basis& basis, const SwitchingKey& switching,
              i64 batch, i64 other_rows, Scratch& scratch);
// The rows of scratch that `switch_by_lifted_key` needs for each element.
i64 lifted_rows(const SwitchingKey& switching);
// Gives what `switch_key` does. `key` comes from `lift_key`.
void switch_by_lifted_key(const Launcher& launcher, const SwitchingKey& switching, const Rows& key,
                          i64 elements, const Rows& in, const Rows& out, Arena arena);

}  // namespace jax_he::cuda
